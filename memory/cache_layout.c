/* Sums what each cache needs. */
#include "memory/cache_layout.h"

uint64_t cache_layout_peak_blocks(const struct cache_layout *layout, uint32_t tokens)
{
    uint64_t blocks = 0;
    for (uint32_t cache = 0; cache < layout->count; cache++)
        blocks += cache_peak_blocks(layout, cache, tokens);
    return blocks;
}

uint64_t cache_layout_kept_blocks(const struct cache_layout *layout, uint32_t position)
{
    uint64_t blocks = 0;
    for (uint32_t cache = 0; cache < layout->count; cache++) {
        struct block_range kept = cache_blocks_needed(layout, cache, position, position);
        blocks += kept.end - kept.first;
    }
    return blocks;
}

/* A longer sequence never needs fewer blocks, so the answer can be found one bit at a time. */
uint32_t cache_layout_longest_context(const struct cache_layout *layout, uint64_t blocks,
                                      uint32_t max_tokens)
{
    uint32_t tokens = 0;
    for (uint32_t bit = UINT32_C(1) << 31; bit > 0; bit >>= 1) {
        if (tokens + bit <= max_tokens && cache_layout_peak_blocks(layout, tokens + bit) <= blocks)
            tokens += bit;
    }
    return tokens;
}
