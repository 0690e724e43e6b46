/* Statistics that the actors publish for the host to read, as totals over the replicas. Each is
 * written by one thread, and no actor reads one to make a decision. */
#pragma once

#include <stdatomic.h>

#include "actors/messages/group.h"

#define STATS(X)             \
    /* the scheduler's */    \
    X(steps)                 \
    X(experts_read)          \
    X(computed_tokens)       \
    X(recomputed_tokens)     \
    X(prefix_hit_tokens)     \
    X(shared_prompt_tokens)  \
    X(draft_tokens)          \
    X(draft_tokens_accepted) \
    X(preempted_sequences)   \
    X(preemptions)           \
    X(sequences_running)     \
    X(sequences_waiting)     \
    X(replicas_ready)        \
    X(moved_requests)        \
    /* the KV manager's */   \
    X(swapped_blocks)        \
    X(kv_blocks_held)        \
    X(kv_blocks_cached)      \
    X(swap_blocks_held)      \
    /* the coordinator's */  \
    X(group_restarts)        \
    /* the detokenizer's */  \
    X(prompt_tokens)         \
    X(output_tokens)         \
    X(requests_finished)

struct stats {
#define X(name) _Atomic uint64_t name;
    STATS(X)
#undef X
    /* The rank proxy's, for the progress of troupe_open. */
    _Atomic uint64_t loaded_bytes;
    _Atomic uint64_t total_load_bytes;
    const char *_Atomic rank_states[ENGINE_MAX_RANKS]; /* the coordinators' */
    const struct error *_Atomic failure;               /* what broke the engine, if anything has */
};

static inline void stat_set(_Atomic uint64_t *stat, uint64_t value)
{
    atomic_store_explicit(stat, value, memory_order_release);
}

static inline void stat_add(_Atomic uint64_t *stat, uint64_t amount)
{
    stat_set(stat, atomic_load_explicit(stat, memory_order_relaxed) + amount);
}
