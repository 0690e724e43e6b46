/* Executor: sole user of one device. It decides nothing.
 * In: STEP.  Out: one STEP_DONE for each, in order, until a RANK_FAILED. */
#pragma once

#include "actors/edge.h"
#include "actors/setting.h"

struct executor {
    const struct setting *setting;
    struct edge *from_coordinator;
    struct edge *to_coordinator;
    struct trace_track *device_track;
    struct device *device;
    uint32_t rank;

    struct step *running[DEVICE_STEPS_IN_FLIGHT]; /* oldest first */
    uint32_t running_count;
    uint64_t oldest_since_ns; /* when the device could start on the oldest */
    bool failed;
    struct error error;
};

uint64_t executor_step(void *state, uint64_t now_ns);
