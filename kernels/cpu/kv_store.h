/* The KV pool and its swap.
 *
 * The pool has a plane for each layer and KV head, and a plane is [block][panel][keys, values],
 * with panels as in struct segment. Attention reads one plane at a time, so it finds neighbouring
 * blocks side by side. A block of fewer than PANEL_KEYS tokens holds one narrower panel. In swap, a
 * block's slices of all planes lie together. */
#pragma once

#include "kernels/cpu/workspace.h"
#include "kernels/device.h"

struct kv_store {
    float *blocks;
    float *swap_blocks;
    uint32_t block_count;
    uint32_t block_size;
    uint32_t panel_keys;
    uint32_t kv_heads;
    uint32_t head_size;
    size_t block_floats;
};

/* One KV head of one layer of one sequence. */
struct kv_head {
    const uint32_t *table;
    uint32_t layer;
    uint32_t head;
};

void kv_store_init(struct kv_store *store, const struct device_shape *shape, uint32_t block_size);
bool kv_store_allocate(struct kv_store *store, uint32_t blocks, uint32_t swap_blocks,
                       struct workspace *workspace, struct error *error);

void kv_store_copy(const struct kv_store *store, const struct plan_copy *copy);
void kv_store_write(const struct kv_store *store, struct kv_head head, uint32_t position,
                    const float *key, const float *value);

/* How many floats kv_store_read needs in `scratch`. */
size_t kv_store_scratch_floats(const struct kv_store *store);
/* The segment that holds the `count` positions from `first`, a multiple of SEGMENT_KEYS. */
void kv_store_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                   uint32_t count, float *scratch, struct segment *segment);
/* Tells a segment that has been read which positions will be read after it. */
void kv_store_foresee(const struct kv_store *store, struct kv_head head, uint32_t first,
                      uint32_t count, struct segment *segment);
