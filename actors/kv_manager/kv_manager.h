/* KV manager: sole owner of one replica's block pool, prefix cache and swap.
 *
 * In:     RESERVE, PREEMPT, RECOMPUTE, SWAP_IN, KV_INVALIDATE.
 * Out:    GRANTED, DENIED, RESUMABLE, PREEMPTED, RESUMED, KV_INVALIDATED.
 * Always: one reply to each message, at once. A block is held by exactly the tables that need it.
 */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "actors/kv_manager/swap_space.h"

struct kv_manager_channels {
    struct channel *from_scheduler;
    struct channel *to_scheduler;
};

struct kv_manager {
    const struct actor_config *config;
    struct kv_manager_channels channels;
    struct trace_track *track;

    struct kv_cache kv; /* the pool, the prefix cache, and the block tables of each slot */
    struct swap_space swap;
    struct {
        uint32_t held;
        uint32_t cached;
        uint32_t swapped;
    } reported; /* this replica's part of the statistics */
};

bool kv_manager_init(struct kv_manager *manager, const struct actor_config *config,
                     struct kv_manager_channels channels, struct trace_track *track,
                     struct arena *arena);
uint64_t kv_manager_run_once(void *actor, uint64_t now_ns);
