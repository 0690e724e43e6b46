/* The KV pool and its swap.
 *
 * The pool is laid out as in block_layout.h, with a KV head as the unit. A head's part of a block
 * is a page, which is [panel][keys, values], with panels as in struct segment. A block of fewer
 * than PANEL_KEYS tokens holds one narrower panel. In swap, a block's cells from all planes lie
 * together.
 *
 * In FP8 a panel holds codes, and after them a float32 scale for each key and then for each value.
 * Attention reads a segment after it has been widened to float32, while it is still in L2. */
#pragma once

#include "kernels/cpu/workspace.h"
#include "kernels/device.h"
#include "kernels/program/block_layout.h"

struct kv_store {
    const struct simd *simd;
    uint8_t *blocks;
    uint8_t *swap_blocks;
    bool is_fp8;
    uint32_t block_count;
    uint32_t block_size;
    uint32_t panel_keys;
    struct block_layout layout;
    size_t block_bytes;
};

/* One KV head of one layer of one sequence. */
struct kv_head {
    const uint32_t *table;
    uint8_t *pages; /* its page in block 0 */
    uint32_t token_bytes;
    uint32_t size;
};

void kv_store_init(struct kv_store *store, const struct device_config *config,
                   const struct simd *simd);
bool kv_store_allocate(struct kv_store *store, uint32_t blocks, uint32_t swap_blocks,
                       struct workspace *workspace, struct error *error);

struct kv_head kv_store_head(const struct kv_store *store, const struct kv_layer *layer,
                             uint32_t head, const uint32_t *table);

void kv_store_copy(const struct kv_store *store, const struct plan_copy *copy);
void kv_store_write(const struct kv_store *store, struct kv_head head, uint32_t position,
                    const float *key, const float *value);

/* How many floats kv_store_read needs in `scratch`. */
size_t kv_store_scratch_floats(const struct kv_store *store, uint32_t head_size);
/* Fills in the segment of `count` positions from `first`, which is a multiple of SEGMENT_KEYS. */
void kv_store_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                   uint32_t count, float *scratch, struct segment *segment);
/* After kv_store_read: records which positions will be read next, so that attention can prefetch
 * them. */
void kv_store_set_upcoming(const struct kv_store *store, struct kv_head head, uint32_t first,
                           uint32_t count, struct segment *segment);
