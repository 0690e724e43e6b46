/* Executor: sole user of one device. It makes no decisions.
 *
 * In:     PREPARE, STEP, RANK_RESTART, RANK_STOP.
 * Out:    PREPARED, STEP_DONE, RANK_FAILED.
 * Always: the latest PREPARE and every STEP get a reply, until the rank fails or is stopped. */
#pragma once

#include "actors/channel.h"
#include "runtime/timeout_clock.h"

enum {
    /* The most messages that can be unread between a coordinator and a rank, in either direction:
     *  - a STEP or STEP_DONE for each step in flight, or else one PREPARE or PREPARED;
     *  - another PREPARE for each loss, while the rank is too busy to read. A group cannot become
     *    ready without this rank, so it is given up after GROUP_MAX_LOSSES of those;
     *  - one RANK_IN_ALL_REDUCE, since the coordinator runs before the rank proxy sends another;
     *  - one TRANSPORT_FAILED;
     *  - two messages that start or end the rank. */
    EXECUTOR_MAX_MESSAGES = DEVICE_STEPS_IN_FLIGHT + GROUP_MAX_LOSSES + 4,
};

/* Does the work of one phase, however long that takes, and sets `*device` once that is open. The
 * report stays valid after the call. NULL on failure. */
typedef const struct rank_report *prepare_fn(void *context, struct prepare_payload prepare,
                                             struct device **device, struct error *error);

struct executor_config {
    struct channel *from_coordinator;
    struct channel *to_coordinator;
    struct trace_track *device_track;
    size_t first_result; /* where this rank's results start among a step's */
    prepare_fn *prepare; /* NULL for a rank that troupe_open prepares */
    void *prepare_context;
};

struct executor {
    struct executor_config config;
    struct device *device;

    struct message running[DEVICE_STEPS_IN_FLIGHT]; /* the STEP messages, oldest first */
    uint32_t running_count;
    uint64_t oldest_since_ns;    /* when the device could start on the oldest */
    struct message last_prepare; /* which waits for the running steps */
    bool must_prepare;
    bool has_ended; /* it has failed or was stopped */
    struct error error;
};

/* `device` is NULL if config.prepare will open it. */
void executor_init(struct executor *executor, struct executor_config config, struct device *device);
uint64_t executor_run_once(void *actor, uint64_t now_ns);

/* Once its thread has stopped: waits for the running steps. False if the clock times out first. */
bool executor_drain(struct executor *executor, struct timeout_clock *clock);
