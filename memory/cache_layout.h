/* A model's caches, and the one question that each answers: which blocks does a sequence need in
 * order to go on from a position? Admission, growth, freeing, swap and prefix hits all follow from
 * that answer. Block i of a cache holds the tokens from i * block_size on. */
#pragma once

#include <stdint.h>

#include "runtime/integer.h"

enum {
    CACHE_LAYOUT_MAX_CACHES = 16,
};

/* What kind of cache it is. */
struct cache_spec {
    uint32_t lookback; /* how many earlier tokens a token attends to; may exceed any context */
};

struct cache_layout {
    uint32_t block_size; /* a power of two */
    uint32_t count;
    struct cache_spec caches[CACHE_LAYOUT_MAX_CACHES];
};

/* Indexes into a block table, from `first` up to but not including `end`. */
struct block_range {
    uint32_t first;
    uint32_t end;
};

/* The index of the block that holds `position`, which is also the number of full blocks before it.
 */
static inline uint32_t cache_block_of(const struct cache_layout *layout, uint32_t position)
{
    return position >> __builtin_ctz(layout->block_size);
}

static inline uint32_t cache_blocks_for(const struct cache_layout *layout, uint32_t tokens)
{
    return tokens ? cache_block_of(layout, tokens - 1) + 1 : 0;
}

/* The blocks that are needed to compute the tokens from `position` up to `end`. If those two are
 * equal, these are the blocks that must be kept to go on later. */
static inline struct block_range cache_blocks_needed(const struct cache_layout *layout,
                                                     uint32_t cache, uint32_t position,
                                                     uint32_t end)
{
    uint32_t first_token = position - MIN(position, layout->caches[cache].lookback);
    return (struct block_range){cache_block_of(layout, first_token), cache_blocks_for(layout, end)};
}

/* The most blocks that are needed for any one token of a sequence of `tokens`. With that many, a
 * sequence can always advance. */
static inline uint32_t cache_peak_blocks(const struct cache_layout *layout, uint32_t cache,
                                         uint32_t tokens)
{
    return MIN(cache_blocks_for(layout, tokens),
               cache_blocks_for(layout, layout->caches[cache].lookback) + 1);
}

/* These two are sums over all the caches. */
uint64_t cache_layout_peak_blocks(const struct cache_layout *layout, uint32_t tokens);
uint64_t cache_layout_kept_blocks(const struct cache_layout *layout, uint32_t position);

/* The longest sequence, up to `max_tokens`, that can run alone in a pool of `blocks`. */
uint32_t cache_layout_longest_context(const struct cache_layout *layout, uint64_t blocks,
                                      uint32_t max_tokens);
