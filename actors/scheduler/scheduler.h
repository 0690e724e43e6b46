/* Scheduler: sole owner of every sequence's token history. It decides which sequences run.
 *
 * In:     TOKENIZED, CANCEL, MASKED, STOP, ABORT, RECYCLE.
 *         From a KV manager: GRANTED, DENIED, RESUMABLE, PREEMPTED, RESUMED, KV_INVALIDATED.
 *         From a coordinator: STEP_DONE, GROUP_LOST, GROUP_READY, GROUP_GIVEN_UP.
 * Out:    START, TOKENS, FINISH, MASK, GRAMMAR_RELEASE.
 *         To a KV manager: RESERVE, PREEMPT, RECOMPUTE, SWAP_IN, KV_INVALIDATE.
 *         To a coordinator: STEP, GROUP_LOST_ACK, ENGINE_FAILED.
 * Always: one FINISH for each TOKENIZED. */
#pragma once

#include "actors/scheduler/policy/router.h"

struct scheduler_channels {
    struct channel *from_host;
    struct channel *from_tokenizer;
    struct channel *from_detokenizer;
    struct channel *from_grammar_actor;
    struct channel *to_tokenizer;
    struct channel *to_detokenizer;
};

struct scheduler {
    const struct actor_config *config;
    struct scheduler_channels channels;
    struct replica *replicas;
    struct request_table table;
    struct router router;
    troupe_id *cancelled;        /* by request index: the newest id whose CANCEL found no request */
    const struct error *failure; /* points to `failure_cause` once every replica is given up */
    struct error failure_cause;
};

/* `replica_channels` has an entry for each replica. */
bool scheduler_init(struct scheduler *scheduler, const struct actor_config *config,
                    struct scheduler_channels channels,
                    const struct replica_channels *replica_channels, struct arena *arena);
/* Call it once every request has finished and no device is running. Accepts a zeroed scheduler. */
void scheduler_free(struct scheduler *scheduler);
uint64_t scheduler_run_once(void *actor, uint64_t now_ns);
