/* Swap: the blocks of preempted sequences in CPU memory, and the copies that the next step must
 * make. Only the blocks that a sequence needs to go on are copied. A block may be reused as soon as
 * its copy is listed, because a step runs its copies first and in order. */
#pragma once

#include "actors/messages/block_request.h"
#include "memory/kv_cache.h"
#include "memory/swap_pool.h"

struct swap_space {
    const struct cache_layout *layout;
    struct swap_pool pool;
    struct plan_copy *copies;
    uint32_t copy_count;
};

bool swap_space_init(struct swap_space *space, struct arena *arena,
                     const struct cache_layout *layout, uint32_t blocks);
/* Frees every block, and drops the listed copies. */
void swap_space_reset(struct swap_space *space);

/* Saves what a sequence needs to go on from `position`. The result has no tokens if that does not
 * fit. */
struct swap swap_space_copy_out(struct swap_space *space, const struct kv_sequence *sequence,
                                uint32_t position);
/* Restores the blocks that the sequence did not get from the prefix cache, and frees `swap`. */
void swap_space_copy_in(struct swap_space *space, const struct kv_sequence *sequence,
                        struct swap swap);
void swap_space_free(struct swap_space *space, struct swap swap);

/* Moves the listed copies into a plan. */
void swap_space_flush(struct swap_space *space, struct plan *plan);
