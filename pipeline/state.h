/* The state behind the troupe_pipeline and troupe_stage handles.
 *
 * A pipeline cannot deadlock. Items move only to later stages, and a stage takes whichever input
 * comes first. So the last stage that has work waits only for an engine, which answers every
 * request, or for the host's reader. A stage waits between calls of its functions, so its thread is
 * free to see an abort. */
#pragma once

#include <string.h>

#include "pipeline/connection.h"
#include "pipeline/pending_requests.h"
#include "runtime/actor_thread.h"
#include "runtime/fork_guard.h"
#include "runtime/log.h"
#include "runtime/trace.h"

#define INPUT_NAME "input"
#define OUTPUT_NAME "output"

enum stage_phase {
    STAGE_RECEIVING,
    STAGE_ENDING, /* on_end has been called for the last time, and backlogs may remain */
    STAGE_ENDED,
};

struct troupe_stage {
    troupe_pipeline *pipeline;
    troupe_stage_options options; /* with defaults resolved; `to` and `engines` are not kept */
    struct actor_thread runner;
    atomic_bool is_in_step;
    /* A stage with engines parks in poll, and its doorbell writes to this. Otherwise -1. */
    int event_fd;

    struct pointer_ring ring; /* holds `struct item` */
    struct connection from_host;
    atomic_uint senders; /* stages that send to this one and have not ended */

    /* Only the stage's thread uses the fields below. */
    struct connection *connections;
    uint32_t connection_count;
    struct pending_requests pending_requests;
    enum stage_phase phase;
    struct trace_track *track;
    uint64_t next_arrow;
};

struct troupe_pipeline {
    struct fork_guard fork_guard;
    troupe_allocator allocator;
    struct arena arena;
    struct log log;
    struct trace *trace;
    troupe_stage *stages;
    uint32_t stage_count;
    struct inbox output; /* holds `struct item` */

    struct doorbell sender_doorbell; /* where the host's threads wait for room */
    atomic_uint sending;             /* host threads that may yet add an item */
    atomic_bool draining;
    atomic_bool aborted;
    atomic_uint running; /* stages that have not ended */
    atomic_uint drained; /* stages that ended with all their work done */

    atomic_bool failure_claimed;
    atomic_bool failed; /* set after `failure` is written */
    struct error failure;
};

/* Any thread may call the functions below. */

/* The stage with this name, or NULL. */
troupe_stage *pipeline_find_stage(troupe_pipeline *pipeline, const char *name, size_t size);
/* The stage whose function the calling thread is in, or NULL. */
const troupe_stage *pipeline_calling_stage(const troupe_pipeline *pipeline);
/* Fails in a child of fork, and on a stage's thread, where `call` could wait for itself. */
bool pipeline_check_caller(const troupe_pipeline *pipeline, const char *call, struct error *error);
/* Wakes every stage, and every host thread that is waiting to send. */
void pipeline_wake_all(troupe_pipeline *pipeline);
/* Adds the stage's name to the error, and aborts the pipeline with it. Returns false. */
bool stage_fail(troupe_stage *stage, struct error *error);

static inline bool name_is(const char *name, const char *text, size_t size)
{
    return strlen(name) == size && memcmp(name, text, size) == 0;
}

static inline bool pipeline_is_usable(const troupe_pipeline *pipeline)
{
    return pipeline && fork_guard_passes(pipeline->fork_guard);
}

/* `is_in_step` is needed because a new thread may get the id of a stage's joined thread. */
static inline bool stage_is_this_thread(const troupe_stage *stage)
{
    return stage->is_in_step && pthread_equal(stage->runner.pthread, pthread_self());
}

static inline const char *connection_target(const struct connection *connection)
{
    return connection->receiver ? connection->receiver->options.name : OUTPUT_NAME;
}
