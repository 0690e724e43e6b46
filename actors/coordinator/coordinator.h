/* Coordinator: makes a group of ranks look like one device, and forms the group again when a rank
 * is lost.
 *
 * In:     STEP, GROUP_LOST_ACK, ENGINE_FAILED.
 *         From a rank: RANK_JOINED, PREPARED, STEP_DONE, RANK_IN_ALL_REDUCE, TRANSPORT_FAILED,
 *         RANK_FAILED.
 * Out:    STEP_DONE, GROUP_READY, GROUP_LOST, GROUP_GIVEN_UP.
 *         To a rank: PREPARE, STEP, RANK_RESTART, RANK_STOP.
 * Always: every rank gets the same steps in the same order, a step is done only when it is done on
 *         all ranks, and every wait for a rank has a deadline until the group is given up.
 *
 *   FORMING <--> READY
 *       \__________\____> STOPPED
 *
 * The group is lost when a rank fails, an all-reduce fails or a step times out. It then forms again
 * (forming.h), unless it is given up. The only replica of an engine is then STOPPED. One of several
 * replicas keeps FORMING with no deadline, until it is ready or the whole engine has failed. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/coordinator/restart_backoff.h"
#include "runtime/timeout_clock.h"

enum group_state {
    STATE_FORMING,
    STATE_READY,
    STATE_STOPPED,
};

/* What the coordinator knows about one rank of its group. */
struct member {
    bool is_present;
    uint64_t join_due_ns;  /* set when the rank is first absent in an epoch, and not extended */
    uint64_t reply_due_ns; /* for PREPARED; CLOCK_NEVER once that has come */
    uint64_t steps_done;   /* in this epoch */
    bool is_in_all_reduce; /* in an all-reduce, by its last RANK_IN_ALL_REDUCE in this epoch */
    struct rank_report report;
};

struct coordinator_channels {
    struct channel *from_scheduler;
    struct channel *to_scheduler;
    struct channel *from_ranks; /* an array with one for each rank, like the next */
    struct channel *to_ranks;
};

/* Deadlines are on `clock`. */
struct coordinator {
    const struct actor_config *config;
    struct coordinator_channels channels;
    uint32_t
        first_global_rank; /* in messages to the user, ranks are numbered across all replicas */
    char name[24];         /* "the group" or "replica 1" */

    struct timeout_clock clock;
    struct member *members;
    enum group_state state;
    bool has_been_ready;
    enum phase phase;
    enum transport transport;
    uint32_t epoch;
    uint64_t step_due_ns; /* for the oldest step in flight */
    uint64_t steps_sent;  /* in this epoch */
    uint64_t steps_done;

    /* A TRANSPORT_FAILED takes effect after a delay, in case a RANK_FAILED explains it. */
    struct error transport_failure;
    uint64_t transport_failure_due_ns; /* CLOCK_NEVER if there is none */

    bool awaits_ack; /* GROUP_LOST_ACK */
    bool is_given_up;
    bool must_send_given_up; /* GROUP_GIVEN_UP waits for the ack */
    struct restart_backoff backoff;
    struct pool_size pool;
    struct rank_report report;                  /* of the group as it first formed */
    uint64_t weights_digests[ENGINE_MAX_RANKS]; /* likewise, of each rank */
    struct error cause;                         /* the first error since the group was last ready */
    struct error lost_error; /* the copies of `cause` in GROUP_LOST and GROUP_GIVEN_UP */
    struct error given_up_error;
};

/* A rank in the host's process is prepared by troupe_open, so its group `is_ready` at once. */
bool coordinator_init(struct coordinator *coordinator, const struct actor_config *config,
                      uint32_t replica, struct coordinator_channels channels, bool is_ready,
                      struct arena *arena);
uint64_t coordinator_run_once(void *actor, uint64_t now_ns);
