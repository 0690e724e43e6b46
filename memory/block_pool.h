/* Reference counts for a device's KV blocks.
 * A block is held by sequences, cached (idle, with contents worth keeping) or free.
 * Always: free + cached + held == total. */
#pragma once

#include "runtime/arena.h"

struct block {
    uint32_t holders;
    uint32_t previous; /* in the list of idle blocks */
    uint32_t next;
    bool cached;
};

struct block_pool {
    /* Idle blocks form a circle through blocks[total], in the order they will be taken: free ones,
     * then cached ones from the least recently used. */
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

/* Holds an idle block, of which there must be one, for new contents. */
uint32_t block_pool_allocate(struct block_pool *pool);
/* Adds a holder to a block that is held or cached. */
void block_pool_ref(struct block_pool *pool, uint32_t block);
/* Removes a holder. After the last, the block is cached if `keep` and free if not. */
void block_pool_unref(struct block_pool *pool, uint32_t block, bool keep);
