/* Allocation takes blocks from the front of the free list, which are already linked. */
#include "memory/swap_pool.h"

bool swap_pool_init(struct swap_pool *pool, struct arena *arena, uint32_t total)
{
    *pool = (struct swap_pool){.total = total};
    pool->next = arena_new(arena, total, sizeof *pool->next);
    if (!pool->next)
        return false;
    swap_pool_reset(pool);
    return true;
}

uint32_t swap_pool_allocate(struct swap_pool *pool, uint32_t count)
{
    uint32_t first = pool->first_free;
    for (uint32_t i = 0; i < count; i++)
        pool->first_free = pool->next[pool->first_free];
    pool->held += count;
    return first;
}

void swap_pool_free(struct swap_pool *pool, uint32_t first, uint32_t count)
{
    for (uint32_t i = 0, block = first; i < count; i++) {
        uint32_t next = pool->next[block];
        pool->next[block] = pool->first_free;
        pool->first_free = block;
        block = next;
    }
    pool->held -= count;
}

void swap_pool_reset(struct swap_pool *pool)
{
    for (uint32_t block = 0; block < pool->total; block++)
        pool->next[block] = block + 1;
    pool->first_free = 0;
    pool->held = 0;
}
