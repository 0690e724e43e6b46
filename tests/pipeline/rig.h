/* Short ways to build and drive a pipeline, on the engine fixture's counting allocator. */
#pragma once

#include <troupe_pipeline.h>

#include "runtime/integer.h"
#include "tests/actors/fixture.h"

/* A timeout for something that must happen. It is long enough for any machine. */
#define TIMEOUT_MS 60000
/* A timeout for showing that something does not happen. */
#define PAUSE_MS 30

#define STAGE(...) ((troupe_stage_options){.size = sizeof(troupe_stage_options), __VA_ARGS__})
#define OPTIONS(list, ...) \
    rig_options(           \
        (troupe_pipeline_options){.stages = list, .stage_count = COUNT_OF(list), __VA_ARGS__})

troupe_pipeline_options rig_options(troupe_pipeline_options options);

/* These fail the test unless they succeed. */
troupe_pipeline *rig_open(troupe_pipeline_options options);
void rig_send(troupe_pipeline *pipeline, uint64_t tag, const char *text);
troupe_item *rig_next(troupe_pipeline *pipeline);
/* Reads an item, which must have this tag and text. */
void rig_expect(troupe_pipeline *pipeline, uint64_t tag, const char *text);
/* Drains a pipeline that has no more output, closes it and the engine, and checks for leaks. */
void rig_finish(troupe_pipeline *pipeline);
/* As rig_finish, for a pipeline that must end in an error by itself. */
void rig_finish_with(troupe_pipeline *pipeline, troupe_status status, const char *field,
                     const char *words);

void rig_await(const atomic_uint *count, unsigned least);
void rig_pause(void);

/* A stage that sends each item to all its connections. Its state is NULL, or counts its calls. */
void forward(void *calls, troupe_stage *stage, const troupe_item *item);
