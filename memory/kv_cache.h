/* The paged KV cache's bookkeeping: sequences' block tables over a pool and a prefix index.
 * Always: a block with two holders, or in the index, is full and will not be written again. */
#pragma once

#include "memory/block_pool.h"
#include "memory/prefix_index.h"
#include "runtime/integer.h"

struct kv_cache {
    struct block_pool pool;
    struct prefix_index index;
    uint32_t block_size;
};

struct block_table {
    uint32_t *blocks;
    uint32_t count;
    uint32_t borrowed;    /* trailing blocks that it may turn out not to need */
    uint32_t settled;     /* leading blocks that came from the index or were offered to it */
    struct prefix prefix; /* names those; the owner sets it to a salt while the table is empty */
};

bool kv_cache_init(struct kv_cache *cache, struct arena *arena, uint32_t blocks,
                   uint32_t block_size);

/* The one formula behind admission, growth and the longest context. */
static inline uint32_t kv_cache_blocks_for(const struct kv_cache *cache, uint32_t tokens)
{
    return (uint32_t)divide_up(tokens, cache->block_size);
}

/* Follows the settled blocks with every cached one that continues `tokens`, in place of any that
 * the table has there, which must be unwritten. Returns how many tokens are then settled. */
uint32_t kv_cache_match(struct kv_cache *cache, struct block_table *table, const int32_t *tokens,
                        uint32_t token_count);
/* Makes the table cover `token_count`, evicting if need be. Changes nothing if it cannot. */
bool kv_cache_grow(struct kv_cache *cache, struct block_table *table, uint32_t token_count);
/* Grows the table towards `token_count`, as far as idle blocks go. Returns how much it covers. */
uint32_t kv_cache_borrow(struct kv_cache *cache, struct block_table *table, uint32_t token_count);
/* Gives back the borrowed blocks that lie past `token_count`, and keeps the rest for good. */
void kv_cache_repay(struct kv_cache *cache, struct block_table *table, uint32_t token_count);
/* Offers the index each whole block of `tokens`, whose KV must be complete. */
void kv_cache_publish(struct kv_cache *cache, struct block_table *table, const int32_t *tokens,
                      uint32_t token_count);
/* Empties the table. */
void kv_cache_release(struct kv_cache *cache, struct block_table *table);
/* Frees every cached block. No table may hold any. */
void kv_cache_invalidate(struct kv_cache *cache);
