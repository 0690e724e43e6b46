/* The prefix cache's index: a trie with one node for each block's worth of tokens. A node has up to
 * one KV block in each cache. It outlives its blocks for as long as it has descendants, so evicting
 * a block that has left a window hides no later block.
 *
 * A hash only picks the bucket. A match has the same parent and the same tokens, compared in full.
 */
#pragma once

#include "memory/block_pool.h"
#include "memory/cache_layout.h"

#define NODE_NONE UINT32_MAX

/* Names a run of whole blocks from position 0: the empty run by a salt, and any other by its last
 * node. So runs with different salts have no node in common. */
struct prefix {
    uint64_t high; /* 0 exactly when `low` is a node */
    uint64_t low;
};

/* The index stores each node in a record of `node_bytes`. */
struct prefix_node {
    struct prefix parent;
    uint32_t references; /* from its children, its blocks and sequences; it is removed at 0 */
    uint32_t bucket;
    uint32_t next;     /* in its bucket, or among the free */
    uint32_t blocks[]; /* one for each cache, or BLOCK_NONE */
};

struct prefix_index {
    char *nodes;
    size_t node_bytes;
    int32_t *tokens; /* block_size for each node */
    uint32_t node_count;
    uint32_t first_free;
    uint32_t *node_of; /* by block; NODE_NONE if the block is not in the index */
    uint32_t *buckets;
    uint32_t bucket_count;
    uint32_t block_size;
    uint32_t cache_count;
};

/* The empty run, from the hashes of a tenant's name and of a request's cache_salt. */
static inline struct prefix prefix_from_salt(uint64_t tenant, uint64_t salt)
{
    return (struct prefix){tenant | 1, salt};
}

static inline struct prefix prefix_from_node(uint32_t node)
{
    return (struct prefix){0, node};
}

bool prefix_index_init(struct prefix_index *index, struct arena *arena,
                       const struct cache_layout *layout, uint32_t blocks, uint32_t nodes);

static inline struct prefix_node *prefix_index_node(const struct prefix_index *index, uint32_t node)
{
    return (struct prefix_node *)(index->nodes + node * index->node_bytes);
}

static inline bool prefix_index_is_full(const struct prefix_index *index)
{
    return index->first_free == NODE_NONE;
}

static inline bool prefix_index_has(const struct prefix_index *index, uint32_t block)
{
    return index->node_of[block] != NODE_NONE;
}

/* The node for these block_size tokens after `parent`, or NODE_NONE. */
uint32_t prefix_index_find(const struct prefix_index *index, struct prefix parent,
                           const int32_t *tokens);
/* The same, but adds the node if it is missing. The index must not be full, and the caller must
 * then reference the node. */
uint32_t prefix_index_insert(struct prefix_index *index, struct prefix parent,
                             const int32_t *tokens);

/* Both do nothing for a salt. */
void prefix_index_ref(struct prefix_index *index, struct prefix prefix);
void prefix_index_unref(struct prefix_index *index, struct prefix prefix);

/* False if the node has a block in that cache already. */
bool prefix_index_add_block(struct prefix_index *index, uint32_t node, uint32_t cache,
                            uint32_t block);
/* The block must be in the index. */
void prefix_index_remove_block(struct prefix_index *index, uint32_t block);
