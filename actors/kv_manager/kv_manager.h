/* KV manager: sole owner of one replica's block pool, prefix cache and swap.
 *
 * In:     RESERVE, PREEMPT, RECOMPUTE, SWAP_IN, KV_INVALIDATE.
 * Out:    GRANTED, DENIED, RESUMABLE, PREEMPTED, RESUMED, KV_INVALIDATED.
 * Always: one reply to each message, at once. A block is held by exactly the tables that list it.
 */
#pragma once

#include "actors/channel.h"
#include "actors/config.h"
#include "memory/kv_cache.h"
#include "memory/swap_pool.h"

struct kv_manager_channels {
    struct channel *from_scheduler;
    struct channel *to_scheduler;
};

struct kv_manager {
    const struct actor_config *config;
    struct kv_manager_channels channels;
    struct trace_track *track;

    struct kv_cache cache;
    struct swap_pool swap;
    struct block_table *tables; /* one for each slot */
    /* For the next step that is granted. A block may be reused as soon as its copy is listed,
     * because copies run in order and before the rest of their step. */
    struct plan_copy *copies;
    uint32_t copy_count;
    uint64_t deferred_blocks; /* that the long sequences met so far will need in later steps */
    struct {
        uint32_t held;
        uint32_t cached;
        uint32_t swapped;
    } published; /* its share of the stats */
};

bool kv_manager_init(struct kv_manager *manager, const struct actor_config *config,
                     struct kv_manager_channels channels, struct trace_track *track,
                     struct arena *arena);
uint64_t kv_manager_run_once(void *actor, uint64_t now_ns);
