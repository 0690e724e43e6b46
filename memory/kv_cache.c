/* Keeps the pool, the index and the tables in agreement. */
#include "memory/kv_cache.h"

bool kv_cache_init(struct kv_cache *cache, struct arena *arena, uint32_t blocks,
                   uint32_t block_size)
{
    cache->block_size = block_size;
    return block_pool_init(&cache->pool, arena, blocks) &&
           prefix_index_init(&cache->index, arena, blocks, block_size);
}

static void block_drop(struct kv_cache *cache, uint32_t block)
{
    block_pool_unref(&cache->pool, block, prefix_index_has(&cache->index, block));
}

uint32_t kv_cache_match(struct kv_cache *cache, struct block_table *table, const int32_t *tokens,
                        uint32_t token_count)
{
    for (; table->settled < token_count / cache->block_size; table->settled++) {
        const int32_t *next = tokens + table->settled * cache->block_size;
        uint32_t block = prefix_index_find(&cache->index, &table->prefix, next);
        if (block == BLOCK_NONE)
            break;
        block_pool_ref(&cache->pool, block);
        if (table->settled < table->count)
            block_drop(cache, table->blocks[table->settled]);
        else
            table->count++;
        table->blocks[table->settled] = block;
    }
    return table->settled * cache->block_size;
}

bool kv_cache_grow(struct kv_cache *cache, struct block_table *table, uint32_t token_count)
{
    uint32_t needed = kv_cache_blocks_for(cache, token_count);
    if (needed > table->count + block_pool_idle(&cache->pool))
        return false;
    while (table->count < needed) {
        uint32_t block = block_pool_allocate(&cache->pool);
        prefix_index_remove(&cache->index, block);
        table->blocks[table->count++] = block;
    }
    return true;
}

uint32_t kv_cache_borrow(struct kv_cache *cache, struct block_table *table, uint32_t token_count)
{
    uint32_t owned = table->count;
    uint64_t most_blocks = (uint64_t)owned + block_pool_idle(&cache->pool);
    uint32_t covered = (uint32_t)MIN(token_count, most_blocks * cache->block_size);
    kv_cache_grow(cache, table, covered);
    table->borrowed += table->count - owned;
    return covered;
}

void kv_cache_repay(struct kv_cache *cache, struct block_table *table, uint32_t token_count)
{
    uint32_t kept = MAX(table->count - table->borrowed, kv_cache_blocks_for(cache, token_count));
    while (table->count > kept)
        block_drop(cache, table->blocks[--table->count]);
    table->borrowed = 0;
}

void kv_cache_publish(struct kv_cache *cache, struct block_table *table, const int32_t *tokens,
                      uint32_t token_count)
{
    for (; table->settled < token_count / cache->block_size; table->settled++)
        prefix_index_add(&cache->index, &table->prefix, tokens + table->settled * cache->block_size,
                         table->blocks[table->settled]);
}

void kv_cache_release(struct kv_cache *cache, struct block_table *table)
{
    /* Last block first, so that eviction shortens a prefix rather than cutting off its root. */
    while (table->count > 0)
        block_drop(cache, table->blocks[--table->count]);
    table->settled = 0;
    table->borrowed = 0;
}

void kv_cache_invalidate(struct kv_cache *cache)
{
    for (uint32_t block = 0; block < cache->pool.total; block++) {
        if (!prefix_index_has(&cache->index, block))
            continue;
        prefix_index_remove(&cache->index, block);
        block_pool_ref(&cache->pool, block);
        block_drop(cache, block);
    }
}
