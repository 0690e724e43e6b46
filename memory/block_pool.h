/* Reference counts for a device's KV blocks. A block is held by sequences, cached or free. A cached
 * block has no references, but its contents are worth keeping. Cached and free blocks are "idle".
 * Always: free + cached + held == total. */
#pragma once

#include "runtime/arena.h"

#define BLOCK_NONE UINT32_MAX

struct block {
    uint32_t references;
    uint32_t previous; /* in the list of free blocks, or of cached ones */
    uint32_t next;
};

struct block_pool {
    /* Two more entries follow the blocks, as the heads of two circular lists: the free blocks, and
     * the cached blocks from the least recently used. */
    struct block *blocks;
    uint32_t total;
    uint32_t held;
    uint32_t cached;
};

bool block_pool_init(struct block_pool *pool, struct arena *arena, uint32_t total);

static inline uint32_t block_pool_idle(const struct block_pool *pool)
{
    return pool->total - pool->held;
}

/* There must be a cached block. */
static inline uint32_t block_pool_oldest_cached(const struct block_pool *pool)
{
    return pool->blocks[pool->total + 1].next;
}

/* Returns a free block, of which there must be one, with one reference. */
uint32_t block_pool_allocate(struct block_pool *pool);
/* Adds a reference to a block that is held or cached. */
void block_pool_ref(struct block_pool *pool, uint32_t block);
/* Removes a reference. After the last, the block is cached if `keep`, and otherwise free. */
void block_pool_unref(struct block_pool *pool, uint32_t block, bool keep);
/* Makes a cached block free. */
void block_pool_evict(struct block_pool *pool, uint32_t block);
