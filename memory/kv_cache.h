/* The paged KV cache: each sequence's block tables, over one pool and one prefix index.
 *
 * A sequence holds only the blocks that it needs to go on (cache_layout.h). A block enters the
 * prefix index once its tokens are published, which waits for finite logits. In a long prefill, a
 * block may leave its window before that. It is then "unpublished": cached, and so open to
 * eviction, but still listed in its table, to enter the index later if it survives.
 *
 * Always: a block with two references, or in the index, is full and will not be written again. */
#pragma once

#include "memory/prefix_index.h"

/* One sequence's blocks in one cache. */
struct block_table {
    uint32_t *blocks;
    struct block_range held;
    uint32_t spare; /* the last held blocks, which go back unless the next step uses them */
};

struct kv_sequence {
    struct prefix prefix;       /* names the published blocks, and holds a reference */
    uint32_t published_blocks;  /* the first blocks: they came from the index, or were offered */
    uint32_t cacheable_blocks;  /* the first blocks, which may ever be published */
    struct block_table *tables; /* one for each cache */
};

struct kv_cache_config {
    struct cache_layout layout;
    uint32_t blocks; /* that all the caches share; enough for one sequence of max_tokens */
    uint32_t max_sequences;
    uint32_t max_tokens; /* in one sequence */
};

struct kv_cache {
    struct cache_layout layout;
    struct block_pool pool;
    struct prefix_index index;
    struct kv_sequence *sequences;
    uint32_t sequence_count;
    uint32_t **unpublished; /* by block: the table entry that lists it, or NULL */
};

bool kv_cache_init(struct kv_cache *kv, struct arena *arena, const struct kv_cache_config *config);
/* Releases every sequence, and frees every cached block. */
void kv_cache_invalidate(struct kv_cache *kv);

/* Starts a sequence that holds nothing. It will publish at most `cacheable_tokens`. */
void kv_cache_open(struct kv_cache *kv, struct kv_sequence *sequence, struct prefix salt,
                   uint32_t cacheable_tokens);
/* Gives up all of a sequence's blocks. */
void kv_cache_release(struct kv_cache *kv, struct kv_sequence *sequence);

/* Moves a sequence on to the longest prefix of `tokens` that every cache can serve, and returns its
 * length. The sequence must have computed nothing beyond its published blocks. */
uint32_t kv_cache_match(struct kv_cache *kv, struct kv_sequence *sequence, const int32_t *tokens,
                        uint32_t token_count);
/* Offers the index each whole block of `tokens`, whose KV must be complete. */
void kv_cache_publish(struct kv_cache *kv, struct kv_sequence *sequence, const int32_t *tokens,
                      uint32_t token_count);

/* Gives up the blocks that a sequence does not need to go on from `position`: those behind a
 * window, and spare ones that it has not reached. It may yet go back as far as `settled`. */
void kv_cache_advance(struct kv_cache *kv, struct kv_sequence *sequence, uint32_t settled,
                      uint32_t position);
/* How many more blocks a sequence must have to reach `token_count`, if it advances as it goes. */
uint64_t kv_cache_shortfall(const struct kv_cache *kv, const struct kv_sequence *sequence,
                            uint32_t token_count);
/* Allocates that shortfall, evicting if need be. Changes nothing if too few blocks are idle. */
bool kv_cache_grow(struct kv_cache *kv, struct kv_sequence *sequence, uint32_t token_count);

/* How many more blocks a sequence would need to reach `token_count` in a single step. */
uint64_t kv_cache_spare_wanted(const struct kv_cache *kv, const struct kv_sequence *sequence,
                               uint32_t token_count);
/* Allocates as many of those as are idle. Returns the tokens that every table then covers. */
uint32_t kv_cache_add_spare(struct kv_cache *kv, struct kv_sequence *sequence,
                            uint32_t token_count);
