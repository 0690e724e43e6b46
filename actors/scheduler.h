/* Scheduler: sole owner of every sequence's token history, and of who runs.
 * In: ADMIT, CANCEL, GRANTED, DENIED, PREEMPTED, FORGOTTEN, STEP_DONE, GROUP_LOST, GROUP_READY,
 * GROUP_FAILED, STOP, ABORT, RECYCLE.  Out: RESERVE, PREEMPT, FORGET, STEP, START, TOKENS, FINISH.
 * Always: one FINISH for each ADMIT. */
#pragma once

#include "actors/claims.h"
#include "actors/edge.h"
#include "actors/planner.h"

struct scheduler {
    const struct setting *setting;
    struct edge *from_host;
    struct edge *from_tokenizer;
    struct edge *from_kv_manager;
    struct edge *from_coordinator;
    struct edge *from_detokenizer;
    struct edge *to_kv_manager;
    struct edge *to_coordinator;
    struct edge *to_detokenizer;

    struct roster roster;
    struct claims claims;
    struct planner planner;
    troupe_id *cancelled; /* by place: the newest id whose CANCEL found no job */

    struct step *steps[LIMITS_STEPS];
    struct step *spare_steps[LIMITS_STEPS];
    uint32_t spare_step_count;
    struct step *in_flight[DEVICE_STEPS_IN_FLIGHT]; /* by number, modulo their count */
    uint64_t steps_sent;
    uint64_t steps_done;
    struct step *abandoned[DEVICE_STEPS_IN_FLIGHT]; /* a rank may read these until GROUP_READY */
    uint32_t abandoned_count;

    bool awaits_kv_manager;
    bool awaits_group;
    bool has_news; /* something has changed since the last RESERVE, so another may get further */
    const struct error *failure;
};

bool scheduler_init(struct scheduler *scheduler, struct arena *arena);
/* Once every request has finished and no device is left running. Accepts a zeroed scheduler. */
void scheduler_free(struct scheduler *scheduler);
uint64_t scheduler_step(void *state, uint64_t now_ns);
