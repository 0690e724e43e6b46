/* Finds the block that holds given tokens after a given prefix.
 * A hash only picks the bucket: a hit has the same prefix and the same tokens, compared in full. */
#pragma once

#include "runtime/arena.h"

#define BLOCK_NONE UINT32_MAX

/* Names a run of whole blocks from position 0. The empty run is named by a salt. Any other is named
 * by the serial number of its last entry, which is never reused, so when an entry is evicted its
 * descendants can no longer be found and simply age out. */
struct prefix {
    uint64_t high; /* 0 exactly when `low` is a serial number */
    uint64_t low;
};

struct prefix_entry {
    struct prefix parent;
    uint64_t serial; /* 0 if the block is not in the index */
    uint32_t bucket;
    uint32_t next;
};

struct prefix_index {
    struct prefix_entry *entries; /* one for each block */
    int32_t *tokens;              /* block_size for each block */
    uint32_t *buckets;
    uint32_t bucket_count;
    uint32_t block_size;
    uint64_t last_serial;
};

/* The empty run, from the hashes of a tenant's name and of a request's cache_salt. */
static inline struct prefix prefix_from_salt(uint64_t tenant, uint64_t salt)
{
    return (struct prefix){tenant | 1, salt};
}

bool prefix_index_init(struct prefix_index *index, struct arena *arena, uint32_t blocks,
                       uint32_t block_size);

/* The block with these block_size tokens after `*prefix`, which then grows by it; or BLOCK_NONE. */
uint32_t prefix_index_find(const struct prefix_index *index, struct prefix *prefix,
                           const int32_t *tokens);
/* Enters `block`, unless another with the same contents is there, and grows `*prefix`. */
void prefix_index_add(struct prefix_index *index, struct prefix *prefix, const int32_t *tokens,
                      uint32_t block);
/* Does nothing if the block is not in the index. */
void prefix_index_remove(struct prefix_index *index, uint32_t block);

static inline bool prefix_index_has(const struct prefix_index *index, uint32_t block)
{
    return index->entries[block].serial != 0;
}
