/* Chooses how a preempted sequence will get its KV back. */
#pragma once

#include "actors/config.h"

/* Swap copies only the blocks that each cache still needs. Recomputing starts from position 0, but
 * a token attends only to what its cache keeps. Each cache has an equal part of the layers. */
static inline bool swap_is_cheaper(const struct resume_costs *costs,
                                   const struct cache_layout *layout, uint32_t tokens)
{
    double swapped = 0;
    double pairs = 0;
    for (uint32_t cache = 0; cache < layout->count; cache++) {
        double dropped =
            cache_blocks_needed(layout, cache, tokens, tokens).first * layout->block_size;
        swapped += (tokens - dropped) / layout->count;
        pairs += ((double)tokens * tokens - dropped * dropped) / layout->count;
    }
    return costs->swap_per_token * swapped <
           costs->recompute_per_token * tokens + costs->recompute_per_token_pair * pairs;
}
