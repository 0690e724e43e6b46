/* Scheduler: sole owner of every sequence's token history, and of who runs.
 * In: ADMIT, CANCEL, GRANTED, DENIED, PREEMPTED, KV_INVALIDATED, STEP_DONE, GROUP_LOST,
 * GROUP_READY, GROUP_FAILED, MASKED, STOP, ABORT, RECYCLE. Out: MASK, RESERVE, PREEMPT,
 * KV_INVALIDATE, STEP, ENGINE_FAILED, START, TOKENS, FINISH, RELEASE. Always: one FINISH for each
 * ADMIT. */
#pragma once

#include "actors/scheduler/policy/router.h"

struct scheduler {
    const struct actor_config *config;
    struct channel *from_host;
    struct channel *from_tokenizer;
    struct channel *from_detokenizer;
    struct channel *from_grammar_actor;
    struct channel *to_tokenizer;
    struct channel *to_detokenizer;
    struct replica *replicas;

    struct request_table request_table;
    struct router router;
    troupe_id *cancelled;        /* by place: the newest id whose CANCEL found no request */
    const struct error *failure; /* `last_cause`, once every replica is given up at one time */
    struct error last_cause;
};

bool scheduler_init(struct scheduler *scheduler, struct arena *arena);
/* Once every request has finished and no device is left running. Accepts one with no setting. */
void scheduler_free(struct scheduler *scheduler);
uint64_t scheduler_run_once(void *state, uint64_t now_ns);
