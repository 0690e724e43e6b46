/* Executor: sole user of one device. It decides nothing.
 * In: PREPARE, STEP, RANK_STOP.
 * Out: a PREPARED for the latest PREPARE and a STEP_DONE for each STEP, until a RANK_FAILED. */
#pragma once

#include "actors/channel.h"
#include "runtime/timeout_clock.h"

enum {
    /* The most that can be unread either way: a message for each step in flight, or one PREPARE; a
     * PREPARE for each loss, as no epoch is ready until it has answered; a TRANSPORT_FAILED; and
     * two last words. */
    EXECUTOR_MAX_MESSAGES = DEVICE_STEPS_IN_FLIGHT + GROUP_MAX_LOSSES + 3,
};

/* Does a phase's work, however long that takes. What it returns lasts; NULL is failure. */
struct preparer {
    const struct rank_report *(*run)(void *context, enum phase phase, struct pool_size pool,
                                     struct error *error);
    void *context;
};

struct executor {
    struct channel *from_coordinator;
    struct channel *to_coordinator;
    struct trace_track *device_track;
    struct preparer preparer;
    struct device *device; /* the preparer sets it */
    size_t first_result;   /* where its own start, among a step's */

    struct message running[DEVICE_STEPS_IN_FLIGHT]; /* oldest first */
    uint32_t running_count;
    uint64_t oldest_since_ns; /* when the device could start on the oldest */
    struct message order;     /* a PREPARE, which waits for the running steps */
    bool has_order;
    bool is_gone; /* failed or dismissed */
    struct error error;
};

uint64_t executor_run_once(void *state, uint64_t now_ns);

/* Once its stage has stopped: false if the device is still at work when the watch runs out. */
bool executor_drain(struct executor *executor, struct timeout_clock *clock);
