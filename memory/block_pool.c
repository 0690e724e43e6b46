/* One list serves as both free list and LRU queue. */
#include "memory/block_pool.h"

static void idle_insert(struct block_pool *pool, uint32_t block, uint32_t after)
{
    uint32_t before = pool->blocks[after].next;
    pool->blocks[block].previous = after;
    pool->blocks[block].next = before;
    pool->blocks[after].next = block;
    pool->blocks[before].previous = block;
}

bool block_pool_init(struct block_pool *pool, struct arena *arena, uint32_t total)
{
    *pool = (struct block_pool){.total = total};
    pool->blocks = arena_new(arena, (size_t)total + 1, sizeof *pool->blocks);
    if (!pool->blocks)
        return false;
    pool->blocks[total] = (struct block){.previous = total, .next = total};
    for (uint32_t block = total; block-- > 0;)
        idle_insert(pool, block, total);
    return true;
}

uint32_t block_pool_allocate(struct block_pool *pool)
{
    uint32_t block = pool->blocks[pool->total].next;
    block_pool_ref(pool, block);
    return block;
}

void block_pool_ref(struct block_pool *pool, uint32_t block)
{
    struct block *entry = &pool->blocks[block];
    if (entry->holders++ > 0)
        return;
    pool->blocks[entry->previous].next = entry->next;
    pool->blocks[entry->next].previous = entry->previous;
    pool->held++;
    pool->cached -= entry->cached;
    entry->cached = false;
}

void block_pool_unref(struct block_pool *pool, uint32_t block, bool keep)
{
    struct block *entry = &pool->blocks[block];
    if (--entry->holders > 0)
        return;
    /* A free block goes first, so a pool in host memory touches no more pages than it must. */
    idle_insert(pool, block, keep ? pool->blocks[pool->total].previous : pool->total);
    pool->held--;
    pool->cached += keep;
    entry->cached = keep;
}
