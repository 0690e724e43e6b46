/* Records a stage's calls on its track of the trace, if the pipeline has one. */
#pragma once

#include <inttypes.h>

#include "pipeline/state.h"

static inline uint64_t stage_trace_now_ns(const troupe_stage *stage)
{
    return stage->track ? clock_now_ns() : 0;
}

static inline void stage_trace(const troupe_stage *stage, struct trace_slice slice, uint64_t tag)
{
    slice.end_ns = stage_trace_now_ns(stage);
    trace_slice(stage->track, slice, "\"tag\":%" PRIu64, tag);
}
