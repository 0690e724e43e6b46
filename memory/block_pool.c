/* Moves blocks between the free list, the LRU list and their holders. */
#include "memory/block_pool.h"

static void list_insert(struct block_pool *pool, uint32_t block, uint32_t after)
{
    uint32_t before = pool->blocks[after].next;
    pool->blocks[block].previous = after;
    pool->blocks[block].next = before;
    pool->blocks[after].next = block;
    pool->blocks[before].previous = block;
}

static void list_remove(struct block_pool *pool, uint32_t block)
{
    const struct block *entry = &pool->blocks[block];
    pool->blocks[entry->previous].next = entry->next;
    pool->blocks[entry->next].previous = entry->previous;
}

/* The last block freed is the first reused, so a pool in host memory touches few pages. */
static void free_list_push(struct block_pool *pool, uint32_t block)
{
    list_insert(pool, block, pool->total);
}

bool block_pool_init(struct block_pool *pool, struct arena *arena, uint32_t total)
{
    *pool = (struct block_pool){.total = total};
    pool->blocks = arena_new(arena, (size_t)total + 2, sizeof *pool->blocks);
    if (!pool->blocks)
        return false;
    for (uint32_t head = total; head < total + 2; head++)
        pool->blocks[head] = (struct block){.previous = head, .next = head};
    for (uint32_t block = total; block-- > 0;)
        free_list_push(pool, block);
    return true;
}

uint32_t block_pool_allocate(struct block_pool *pool)
{
    uint32_t block = pool->blocks[pool->total].next;
    list_remove(pool, block);
    pool->blocks[block].references = 1;
    pool->held++;
    return block;
}

void block_pool_ref(struct block_pool *pool, uint32_t block)
{
    if (pool->blocks[block].references++ > 0)
        return;
    list_remove(pool, block);
    pool->cached--;
    pool->held++;
}

void block_pool_unref(struct block_pool *pool, uint32_t block, bool keep)
{
    if (--pool->blocks[block].references > 0)
        return;
    if (keep)
        list_insert(pool, block, pool->blocks[pool->total + 1].previous);
    else
        free_list_push(pool, block);
    pool->held--;
    pool->cached += keep;
}

void block_pool_evict(struct block_pool *pool, uint32_t block)
{
    list_remove(pool, block);
    free_list_push(pool, block);
    pool->cached--;
}
