/* Coordinator: makes a group of ranks look like one device, and forms it again when one is lost.
 * In: STEP, KV_INVALIDATED, ENGINE_FAILED; from each rank RANK_JOINED, PREPARED, STEP_DONE,
 * TRANSPORT_FAILED, RANK_FAILED. Out: STEP_DONE, GROUP_READY, GROUP_LOST, GROUP_FAILED; to each
 * rank PREPARE, STEP, RANK_STOP. Always: every rank gets the same steps in the same order, a step
 * is done only when it is done on all of them, and every wait for a rank has a deadline.
 *
 *   FORMING <--> READY
 *       \__________\____> FAILED
 *
 * A lone group that is given up has FAILED. One of several replicas goes on FORMING, with no
 * deadline for its absent ranks, until it is ready again or the whole engine has failed. */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/coordinator/restart_backoff.h"
#include "runtime/timeout_clock.h"

enum group_state {
    GROUP_FORMING,
    GROUP_READY,
    GROUP_FAILED,
};

struct member {
    bool is_present;
    uint64_t answer_due_ns; /* CLOCK_NEVER once it has answered this phase */
    uint64_t steps_done;    /* in this epoch */
    struct rank_report report;
};

/* Its times are by its watch. */
struct coordinator {
    const struct actor_config *config;
    uint32_t replica;
    uint32_t first_rank; /* ranks are named by their place among all the replicas' */
    struct channel *from_scheduler;
    struct channel *to_scheduler;
    struct channel *from_ranks; /* one for each rank */
    struct channel *to_ranks;
    /* A bit for each rank whose part the current sum lacks. Only a rank proxy knows, and it takes
     * turns with the coordinator. NULL without one. */
    const uint64_t *missing_parts;

    char name[24]; /* "the group" or "replica 1" */
    struct timeout_clock clock;
    struct member *members;
    enum group_state state;
    bool has_been_ready;
    enum phase phase;
    enum transport transport;
    uint32_t epoch; /* rises with each loss, so that mail from before it is known */
    /* While forming, for the absent to come. While ready, for the oldest step. */
    uint64_t due_ns;
    uint64_t steps_sent; /* in this epoch */
    uint64_t steps_done;

    struct error transport_failure;
    uint64_t transport_failure_due_ns; /* CLOCK_NEVER unless one waits to be believed */

    bool awaits_scheduler; /* which has yet to answer GROUP_LOST */
    bool is_given_up;
    bool owes_failure; /* GROUP_FAILED waits for that answer */
    struct loss_record losses;
    struct pool_size pool;
    struct rank_report report; /* as the group first formed */
    struct error cause;        /* the first since it was last ready; any later one is an echo */
    struct error loss;         /* copies of it, for GROUP_LOST and GROUP_FAILED */
    struct error failure;
};

/* Ranks in the host's process were prepared by troupe_open, so their group `is_ready`. */
bool coordinator_init(struct coordinator *coordinator, struct arena *arena, bool is_ready);
uint64_t coordinator_run_once(void *state, uint64_t now_ns);
