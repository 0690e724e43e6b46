/* A chained hash table finds a node by its parent and its tokens. */
#include "memory/prefix_index.h"

#include <stdalign.h>
#include <string.h>
#include <xxhash.h>

enum {
    BUCKETS_PER_NODE = 2, /* each node in a chain costs a cache miss */
};

bool prefix_index_init(struct prefix_index *index, struct arena *arena,
                       const struct cache_layout *layout, uint32_t blocks, uint32_t nodes)
{
    size_t node_bytes = offsetof(struct prefix_node, blocks) + layout->count * sizeof(uint32_t);
    *index = (struct prefix_index){
        .node_bytes = round_up(node_bytes, alignof(struct prefix_node)),
        .node_count = nodes,
        .bucket_count = (uint32_t)power_of_two_at_least(BUCKETS_PER_NODE * (uint64_t)nodes),
        .block_size = layout->block_size,
        .cache_count = layout->count,
    };
    index->nodes = arena_new(arena, nodes, index->node_bytes);
    index->tokens = arena_new(arena, nodes, layout->block_size * sizeof *index->tokens);
    index->node_of = arena_new(arena, blocks, sizeof *index->node_of);
    index->buckets = arena_new(arena, index->bucket_count, sizeof *index->buckets);
    if (arena->failed)
        return false;
    for (uint32_t node = 0; node < nodes; node++)
        prefix_index_node(index, node)->next = node + 1 < nodes ? node + 1 : NODE_NONE;
    for (uint32_t block = 0; block < blocks; block++)
        index->node_of[block] = NODE_NONE;
    for (uint32_t i = 0; i < index->bucket_count; i++)
        index->buckets[i] = NODE_NONE;
    return true;
}

static size_t token_bytes(const struct prefix_index *index)
{
    return index->block_size * sizeof(int32_t);
}

static int32_t *tokens_of(const struct prefix_index *index, uint32_t node)
{
    return index->tokens + (size_t)node * index->block_size;
}

static uint32_t bucket_for(const struct prefix_index *index, struct prefix parent,
                           const int32_t *tokens)
{
    uint64_t hash = XXH3_64bits_withSeed(tokens, token_bytes(index), parent.high ^ parent.low);
    return (uint32_t)hash & (index->bucket_count - 1);
}

static uint32_t bucket_search(const struct prefix_index *index, uint32_t bucket,
                              struct prefix parent, const int32_t *tokens)
{
    uint32_t node = index->buckets[bucket];
    while (node != NODE_NONE) {
        struct prefix_node *entry = prefix_index_node(index, node);
        if (entry->parent.high == parent.high && entry->parent.low == parent.low &&
            memcmp(tokens_of(index, node), tokens, token_bytes(index)) == 0)
            break;
        node = entry->next;
    }
    return node;
}

uint32_t prefix_index_find(const struct prefix_index *index, struct prefix parent,
                           const int32_t *tokens)
{
    return bucket_search(index, bucket_for(index, parent, tokens), parent, tokens);
}

uint32_t prefix_index_insert(struct prefix_index *index, struct prefix parent,
                             const int32_t *tokens)
{
    uint32_t bucket = bucket_for(index, parent, tokens);
    uint32_t node = bucket_search(index, bucket, parent, tokens);
    if (node != NODE_NONE)
        return node;
    node = index->first_free;
    struct prefix_node *entry = prefix_index_node(index, node);
    index->first_free = entry->next;
    entry->parent = parent;
    entry->bucket = bucket;
    entry->next = index->buckets[bucket];
    index->buckets[bucket] = node;
    for (uint32_t cache = 0; cache < index->cache_count; cache++)
        entry->blocks[cache] = BLOCK_NONE;
    memcpy(tokens_of(index, node), tokens, token_bytes(index));
    prefix_index_ref(index, parent);
    return node;
}

void prefix_index_ref(struct prefix_index *index, struct prefix prefix)
{
    if (prefix.high == 0)
        prefix_index_node(index, (uint32_t)prefix.low)->references++;
}

void prefix_index_unref(struct prefix_index *index, struct prefix prefix)
{
    while (prefix.high == 0) {
        uint32_t node = (uint32_t)prefix.low;
        struct prefix_node *entry = prefix_index_node(index, node);
        if (--entry->references > 0)
            return;
        uint32_t *link = &index->buckets[entry->bucket];
        while (*link != node)
            link = &prefix_index_node(index, *link)->next;
        *link = entry->next;
        entry->next = index->first_free;
        index->first_free = node;
        prefix = entry->parent;
    }
}

bool prefix_index_add_block(struct prefix_index *index, uint32_t node, uint32_t cache,
                            uint32_t block)
{
    struct prefix_node *entry = prefix_index_node(index, node);
    if (entry->blocks[cache] != BLOCK_NONE)
        return false;
    entry->blocks[cache] = block;
    entry->references++;
    index->node_of[block] = node;
    return true;
}

void prefix_index_remove_block(struct prefix_index *index, uint32_t block)
{
    uint32_t node = index->node_of[block];
    uint32_t *listed = prefix_index_node(index, node)->blocks;
    while (*listed != block)
        listed++;
    *listed = BLOCK_NONE;
    index->node_of[block] = NODE_NONE;
    prefix_index_unref(index, prefix_from_node(node));
}
