/* Answers RESERVE, by dividing the pool for one step. Blocks go, in this order, to:
 *
 *  1. what each running sequence must have to advance, oldest first. In a cache with a window that
 *     is one window's worth, however long the sequence;
 *  2. new sequences, until one does not fit;
 *  3. spare blocks, oldest first, for drafts and for prefill chunks that reach beyond a window's
 *     worth. Both shrink to the blocks that they get, so no sequence is preempted for them. */
#pragma once

#include "actors/kv_manager/swap_space.h"

enum reserve_outcome {
    RESERVE_GRANTED,
    RESERVE_DENIED,
    RESERVE_RESUMABLE,
};

/* If the batch is granted, this also writes the block tables and the copies of its step. */
enum reserve_outcome reserve_batch(struct kv_cache *kv, struct swap_space *swap,
                                   struct block_batch *batch, uint32_t step_tokens);

/* Starts a sequence's tables from the prefix cache, and returns the position that it goes on from.
 * That is the end of `swap`, if the hit is shorter. */
uint32_t block_tables_open(struct kv_cache *kv, const struct block_request *request,
                           struct swap swap);
/* The tokens that a sequence at `position` must now have blocks for. */
uint32_t length_to_allocate_now(const struct block_request *request, uint32_t position,
                                uint32_t step_tokens);
/* Frees a sequence's blocks, and leaves its committed ones in the prefix cache. */
void block_tables_release(struct kv_cache *kv, const struct block_request *request);
