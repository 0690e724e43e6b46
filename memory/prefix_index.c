/* A chained hash table whose nodes are the blocks themselves. */
#include "memory/prefix_index.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/integer.h"

bool prefix_index_init(struct prefix_index *index, struct arena *arena, uint32_t blocks,
                       uint32_t block_size)
{
    *index = (struct prefix_index){.block_size = block_size};
    index->bucket_count = (uint32_t)power_of_two_at_least(blocks);
    index->entries = arena_new(arena, blocks, sizeof *index->entries);
    index->tokens = arena_new(arena, blocks, block_size * sizeof *index->tokens);
    index->buckets = arena_new(arena, index->bucket_count, sizeof *index->buckets);
    if (arena->failed)
        return false;
    for (uint32_t i = 0; i < index->bucket_count; i++)
        index->buckets[i] = BLOCK_NONE;
    return true;
}

static size_t token_bytes(const struct prefix_index *index)
{
    return index->block_size * sizeof *index->tokens;
}

static int32_t *tokens_of(const struct prefix_index *index, uint32_t block)
{
    return index->tokens + (size_t)block * index->block_size;
}

static uint32_t bucket_for(const struct prefix_index *index, struct prefix parent,
                           const int32_t *tokens)
{
    uint64_t hash = XXH3_64bits_withSeed(tokens, token_bytes(index), parent.high ^ parent.low);
    return (uint32_t)hash & (index->bucket_count - 1);
}

uint32_t prefix_index_find(const struct prefix_index *index, struct prefix *prefix,
                           const int32_t *tokens)
{
    uint32_t block = index->buckets[bucket_for(index, *prefix, tokens)];
    for (; block != BLOCK_NONE; block = index->entries[block].next) {
        const struct prefix_entry *entry = &index->entries[block];
        if (entry->parent.high == prefix->high && entry->parent.low == prefix->low &&
            memcmp(tokens_of(index, block), tokens, token_bytes(index)) == 0) {
            *prefix = (struct prefix){0, entry->serial};
            break;
        }
    }
    return block;
}

void prefix_index_add(struct prefix_index *index, struct prefix *prefix, const int32_t *tokens,
                      uint32_t block)
{
    if (prefix_index_find(index, prefix, tokens) != BLOCK_NONE)
        return;
    uint32_t bucket = bucket_for(index, *prefix, tokens);
    index->entries[block] = (struct prefix_entry){
        .parent = *prefix,
        .serial = ++index->last_serial,
        .bucket = bucket,
        .next = index->buckets[bucket],
    };
    index->buckets[bucket] = block;
    memcpy(tokens_of(index, block), tokens, token_bytes(index));
    *prefix = (struct prefix){0, index->last_serial};
}

void prefix_index_remove(struct prefix_index *index, uint32_t block)
{
    if (!prefix_index_has(index, block))
        return;
    struct prefix_entry *entry = &index->entries[block];
    uint32_t *link = &index->buckets[entry->bucket];
    while (*link != block)
        link = &index->entries[*link].next;
    *link = entry->next;
    entry->serial = 0;
}
