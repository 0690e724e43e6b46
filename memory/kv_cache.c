/* Keeps the pool, the prefix index and the block tables in agreement. */
#include "memory/kv_cache.h"

enum {
    MAX_NODES = 1 << 28,
};

/* A node of the index is needed for each block's worth of a cached sequence, even where no block is
 * left. So there are enough nodes for a pool full of the longest sequences, but no more than the
 * running sequences and one node for each block can use. */
static uint32_t nodes_needed(const struct kv_cache_config *config)
{
    uint64_t each = cache_blocks_for(&config->layout, config->max_tokens);
    uint64_t peak = cache_layout_peak_blocks(&config->layout, config->max_tokens);
    uint64_t nodes =
        MIN(divide_up(config->blocks * each, peak), config->blocks + config->max_sequences * each);
    return (uint32_t)MIN(nodes, MAX_NODES);
}

bool kv_cache_init(struct kv_cache *kv, struct arena *arena, const struct kv_cache_config *config)
{
    const struct cache_layout *layout = &config->layout;
    *kv = (struct kv_cache){.layout = *layout, .sequence_count = config->max_sequences};
    kv->unpublished = arena_new(arena, config->blocks, sizeof *kv->unpublished);
    kv->sequences = arena_new(arena, config->max_sequences, sizeof *kv->sequences);
    struct block_table *tables =
        arena_new(arena, config->max_sequences, layout->count * sizeof *tables);
    for (uint32_t i = 0; !arena->failed && i < config->max_sequences; i++) {
        kv->sequences[i].prefix = prefix_from_salt(0, 0);
        kv->sequences[i].tables = tables + (size_t)i * layout->count;
        for (uint32_t cache = 0; cache < layout->count; cache++)
            kv->sequences[i].tables[cache].blocks =
                arena_new(arena, cache_blocks_for(layout, config->max_tokens), sizeof(uint32_t));
    }
    return !arena->failed && block_pool_init(&kv->pool, arena, config->blocks) &&
           prefix_index_init(&kv->index, arena, layout, config->blocks, nodes_needed(config));
}

/* ---- Blocks ---- */

static void block_evict(struct kv_cache *kv, uint32_t block)
{
    if (prefix_index_has(&kv->index, block)) {
        prefix_index_remove_block(&kv->index, block);
    } else {
        *kv->unpublished[block] = BLOCK_NONE;
        kv->unpublished[block] = NULL;
    }
    block_pool_evict(&kv->pool, block);
}

static void oldest_evict(struct kv_cache *kv)
{
    block_evict(kv, block_pool_oldest_cached(&kv->pool));
}

/* There must be an idle block. */
static void table_append(struct kv_cache *kv, struct block_table *table)
{
    if (kv->pool.cached == block_pool_idle(&kv->pool))
        oldest_evict(kv);
    table->blocks[table->held.end++] = block_pool_allocate(&kv->pool);
}

static void block_drop(struct kv_cache *kv, uint32_t block)
{
    block_pool_unref(&kv->pool, block, prefix_index_has(&kv->index, block));
}

/* Gives up the blocks before index `first`. */
static void table_slide(struct kv_cache *kv, const struct kv_sequence *sequence,
                        struct block_table *table, uint32_t first)
{
    for (; table->held.first < first; table->held.first++) {
        uint32_t i = table->held.first;
        uint32_t *entry = &table->blocks[i];
        if (i == table->held.end) {
            table->held.end++;
            *entry = BLOCK_NONE;
        } else if (i >= sequence->published_blocks && i < sequence->cacheable_blocks) {
            kv->unpublished[*entry] = entry;
            block_pool_unref(&kv->pool, *entry, true);
        } else {
            block_drop(kv, *entry);
            *entry = BLOCK_NONE;
        }
    }
}

/* ---- A sequence's start and end ---- */

static void prefix_set(struct kv_cache *kv, struct kv_sequence *sequence, struct prefix prefix)
{
    prefix_index_ref(&kv->index, prefix);
    prefix_index_unref(&kv->index, sequence->prefix);
    sequence->prefix = prefix;
}

void kv_cache_open(struct kv_cache *kv, struct kv_sequence *sequence, struct prefix salt,
                   uint32_t cacheable_tokens)
{
    sequence->prefix = salt;
    sequence->cacheable_blocks = cache_block_of(&kv->layout, cacheable_tokens);
}

void kv_cache_release(struct kv_cache *kv, struct kv_sequence *sequence)
{
    struct block_table *end = sequence->tables + kv->layout.count;
    struct block_range all = {UINT32_MAX, 0};
    for (const struct block_table *table = sequence->tables; table < end; table++)
        all =
            (struct block_range){MIN(all.first, table->held.first), MAX(all.end, table->held.end)};
    /* The last blocks become the oldest, so that eviction shortens a prefix and keeps its start. */
    for (uint32_t i = all.end; i-- > all.first;) {
        for (const struct block_table *table = sequence->tables; table < end; table++) {
            if (i >= table->held.first && i < table->held.end)
                block_drop(kv, table->blocks[i]);
        }
    }
    for (struct block_table *table = sequence->tables; table < end; table++) {
        for (uint32_t i = sequence->published_blocks; i < table->held.first; i++) {
            if (table->blocks[i] != BLOCK_NONE)
                block_evict(kv, table->blocks[i]);
        }
        *table = (struct block_table){.blocks = table->blocks};
    }
    prefix_set(kv, sequence, prefix_from_salt(0, 0));
    sequence->published_blocks = 0;
}

void kv_cache_invalidate(struct kv_cache *kv)
{
    for (uint32_t i = 0; i < kv->sequence_count; i++)
        kv_cache_release(kv, &kv->sequences[i]);
    while (kv->pool.cached > 0)
        oldest_evict(kv);
}

/* ---- The prefix cache ---- */

struct hit {
    uint32_t blocks; /* from position 0 */
    uint32_t node;   /* of the last of those */
};

/* The first block that a cache needs to go on after so many whole blocks. */
static uint32_t first_needed(const struct kv_cache *kv, uint32_t cache, uint32_t blocks)
{
    uint32_t position = blocks * kv->layout.block_size;
    return cache_blocks_needed(&kv->layout, cache, position, position).first;
}

/* A missing block rules out only the prefixes that need it, so the search goes on past it. */
static struct hit hit_find(const struct kv_cache *kv, const struct kv_sequence *sequence,
                           const int32_t *tokens, uint32_t max_blocks)
{
    struct hit hit = {sequence->published_blocks, NODE_NONE};
    uint32_t present_from[CACHE_LAYOUT_MAX_CACHES] = {0};
    struct prefix prefix = sequence->prefix;
    for (uint32_t i = sequence->published_blocks; i < max_blocks; i++) {
        uint32_t node = prefix_index_find(&kv->index, prefix, tokens + i * kv->layout.block_size);
        if (node == NODE_NONE)
            break;
        bool is_served = true;
        for (uint32_t cache = 0; cache < kv->layout.count; cache++) {
            if (prefix_index_node(&kv->index, node)->blocks[cache] == BLOCK_NONE)
                present_from[cache] = i + 1;
            if (present_from[cache] > first_needed(kv, cache, max_blocks))
                return hit;
            is_served &= present_from[cache] <= first_needed(kv, cache, i + 1);
        }
        if (is_served)
            hit = (struct hit){i + 1, node};
        prefix = prefix_from_node(node);
    }
    return hit;
}

/* Puts the hit's blocks in place of the table's own, from index `from` on. */
static void table_take_hit(struct kv_cache *kv, struct block_table *table, uint32_t cache,
                           struct hit hit, uint32_t from)
{
    uint32_t node = hit.node;
    for (uint32_t i = hit.blocks; i-- > from;) {
        const struct prefix_node *entry = prefix_index_node(&kv->index, node);
        block_pool_ref(&kv->pool, entry->blocks[cache]);
        if (i < table->held.end)
            block_drop(kv, table->blocks[i]);
        table->blocks[i] = entry->blocks[cache];
        node = (uint32_t)entry->parent.low;
    }
    table->held.end = MAX(table->held.end, hit.blocks);
}

uint32_t kv_cache_match(struct kv_cache *kv, struct kv_sequence *sequence, const int32_t *tokens,
                        uint32_t token_count)
{
    uint32_t before = sequence->published_blocks;
    struct hit hit = hit_find(kv, sequence, tokens, cache_block_of(&kv->layout, token_count));
    if (hit.blocks > before) {
        sequence->published_blocks = hit.blocks;
        prefix_set(kv, sequence, prefix_from_node(hit.node));
        for (uint32_t cache = 0; cache < kv->layout.count; cache++) {
            struct block_table *table = &sequence->tables[cache];
            table_slide(kv, sequence, table, first_needed(kv, cache, hit.blocks));
            table_take_hit(kv, table, cache, hit, MAX(before, table->held.first));
        }
    }
    return hit.blocks * kv->layout.block_size;
}

/* If the index has such a block already, a held one stays private, and an idle one is freed. */
static void block_publish(struct kv_cache *kv, const struct block_table *table, uint32_t i,
                          uint32_t node, uint32_t cache)
{
    uint32_t block = table->blocks[i];
    if (block == BLOCK_NONE)
        return;
    bool is_added = prefix_index_add_block(&kv->index, node, cache, block);
    if (i >= table->held.first)
        return;
    if (is_added)
        kv->unpublished[block] = NULL;
    else
        block_evict(kv, block);
}

void kv_cache_publish(struct kv_cache *kv, struct kv_sequence *sequence, const int32_t *tokens,
                      uint32_t token_count)
{
    uint32_t end = MIN(cache_block_of(&kv->layout, token_count), sequence->cacheable_blocks);
    for (; sequence->published_blocks < end; sequence->published_blocks++) {
        while (prefix_index_is_full(&kv->index) && kv->pool.cached > 0)
            oldest_evict(kv);
        if (prefix_index_is_full(&kv->index))
            return;
        uint32_t i = sequence->published_blocks;
        uint32_t node =
            prefix_index_insert(&kv->index, sequence->prefix, tokens + i * kv->layout.block_size);
        prefix_set(kv, sequence, prefix_from_node(node));
        for (uint32_t cache = 0; cache < kv->layout.count; cache++)
            block_publish(kv, &sequence->tables[cache], i, node, cache);
    }
}

/* ---- Growing and sliding ---- */

void kv_cache_advance(struct kv_cache *kv, struct kv_sequence *sequence, uint32_t settled,
                      uint32_t position)
{
    for (uint32_t cache = 0; cache < kv->layout.count; cache++) {
        struct block_table *table = &sequence->tables[cache];
        struct block_range kept = cache_blocks_needed(&kv->layout, cache, settled, position);
        for (; table->spare > 0 && table->held.end > kept.end; table->spare--)
            block_drop(kv, table->blocks[--table->held.end]);
        table->spare = 0;
        table_slide(kv, sequence, table, kept.first);
    }
}

static uint32_t table_shortfall(const struct kv_cache *kv, const struct kv_sequence *sequence,
                                uint32_t cache, uint32_t token_count)
{
    struct block_range held = sequence->tables[cache].held;
    uint32_t end = cache_blocks_for(&kv->layout, token_count);
    if (end <= held.end)
        return 0;
    end = MIN(end, held.first + cache_peak_blocks(&kv->layout, cache, token_count));
    return end - MIN(end, held.end);
}

uint64_t kv_cache_shortfall(const struct kv_cache *kv, const struct kv_sequence *sequence,
                            uint32_t token_count)
{
    uint64_t blocks = 0;
    for (uint32_t cache = 0; cache < kv->layout.count; cache++)
        blocks += table_shortfall(kv, sequence, cache, token_count);
    return blocks;
}

bool kv_cache_grow(struct kv_cache *kv, struct kv_sequence *sequence, uint32_t token_count)
{
    uint64_t blocks = kv_cache_shortfall(kv, sequence, token_count);
    if (blocks > block_pool_idle(&kv->pool))
        return false;
    for (uint32_t cache = 0; blocks > 0 && cache < kv->layout.count; cache++) {
        for (uint32_t left = table_shortfall(kv, sequence, cache, token_count); left > 0; left--)
            table_append(kv, &sequence->tables[cache]);
    }
    return true;
}

uint64_t kv_cache_spare_wanted(const struct kv_cache *kv, const struct kv_sequence *sequence,
                               uint32_t token_count)
{
    uint32_t end = cache_blocks_for(&kv->layout, token_count);
    uint64_t blocks = 0;
    for (uint32_t cache = 0; cache < kv->layout.count; cache++)
        blocks += end - MIN(end, sequence->tables[cache].held.end);
    return blocks;
}

/* A token needs its block in every cache, so the tables grow together. */
uint32_t kv_cache_add_spare(struct kv_cache *kv, struct kv_sequence *sequence, uint32_t token_count)
{
    struct block_table *end = sequence->tables + kv->layout.count;
    uint32_t size = kv->layout.block_size;
    uint32_t blocks = UINT32_MAX;
    for (const struct block_table *table = sequence->tables; table < end; table++)
        blocks = MIN(blocks, table->held.end);
    for (; blocks * size < token_count; blocks++) {
        if (kv_cache_spare_wanted(kv, sequence, blocks * size + 1) > block_pool_idle(&kv->pool))
            break;
        for (struct block_table *table = sequence->tables; table < end; table++) {
            if (table->held.end == blocks) {
                table_append(kv, table);
                table->spare++;
            }
        }
    }
    return blocks * size;
}
