/* Addresses in the KV pool. */
#include "kernels/cpu/kv_store.h"

#include <string.h>

#include "runtime/byte_size.h"
#include "runtime/integer.h"

void kv_store_init(struct kv_store *store, const struct device_shape *shape, uint32_t block_size)
{
    *store = (struct kv_store){
        .block_size = block_size,
        .panel_keys = MIN(block_size, PANEL_KEYS),
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .block_floats = (size_t)2 * shape->layers * shape->kv_heads * shape->head_size * block_size,
    };
}

bool kv_store_allocate(struct kv_store *store, uint32_t blocks, uint32_t swap_blocks,
                       struct workspace *workspace, struct error *error)
{
    size_t block_bytes = store->block_floats * sizeof(float);
    /* Attention may read one vector past the last value. */
    size_t padded_floats = blocks * store->block_floats + SIMD_MAX_LANES;
    store->block_count = blocks;
    store->blocks = workspace_new(workspace, padded_floats, sizeof(float));
    if (!store->blocks) {
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory for a KV pool of %s. Use a smaller --kv-memory.",
                         byte_size(blocks * block_bytes).text);
    }
    store->swap_blocks = workspace_new(workspace, swap_blocks, block_bytes);
    if (!store->swap_blocks) {
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory for %s of swap. Use a smaller --swap-memory.",
                         byte_size(swap_blocks * block_bytes).text);
    }
    return true;
}

/* Of one block's share of a plane. */
static size_t slice_floats(const struct kv_store *store)
{
    return (size_t)2 * store->block_size * store->head_size;
}

static float *slice_find(const struct kv_store *store, size_t plane, size_t block)
{
    return store->blocks + (plane * store->block_count + block) * slice_floats(store);
}

void kv_store_copy(const struct kv_store *store, const struct plan_copy *copy)
{
    float *swapped = store->swap_blocks + copy->swap_block * store->block_floats;
    size_t floats = slice_floats(store);
    for (size_t plane = 0; plane * floats < store->block_floats; plane++, swapped += floats) {
        float *slice = slice_find(store, plane, copy->block);
        memcpy(copy->to_swap ? swapped : slice, copy->to_swap ? slice : swapped,
               floats * sizeof(float));
    }
}

/* Of a panel's keys, which its values follow. */
static size_t panel_floats(const struct kv_store *store)
{
    return (size_t)store->panel_keys * store->head_size;
}

static float *panel_find(const struct kv_store *store, struct kv_head head, uint32_t position)
{
    size_t block = head.table[position >> __builtin_ctz(store->block_size)];
    size_t first_key = position & (store->block_size - store->panel_keys);
    size_t plane = (size_t)head.layer * store->kv_heads + head.head;
    return slice_find(store, plane, block) + first_key * 2 * store->head_size;
}

void kv_store_write(const struct kv_store *store, struct kv_head head, uint32_t position,
                    const float *key, const float *value)
{
    float *panel = panel_find(store, head, position);
    size_t index = position & (store->panel_keys - 1);
    for (size_t i = 0; i < store->head_size; i++)
        panel[i * store->panel_keys + index] = key[i];
    memcpy(panel + panel_floats(store) + index * store->head_size, value,
           store->head_size * sizeof *value);
}

size_t kv_store_scratch_floats(const struct kv_store *store)
{
    if (store->panel_keys == PANEL_KEYS)
        return 0;
    return (size_t)2 * SEGMENT_KEYS * store->head_size + SIMD_MAX_LANES;
}

/* Joins narrow panels into a whole one, from the `count` positions that start at `first`. */
static void panel_gather(const struct kv_store *store, struct kv_head head, uint32_t first,
                         uint32_t count, float *whole)
{
    enum {
        NARROWEST = 4
    };
    for (size_t key = 0; key < count; key += store->panel_keys) {
        const float *narrow = panel_find(store, head, first + key);
        for (size_t part = 0; part < store->panel_keys; part += NARROWEST) {
            for (size_t i = 0; i < store->head_size; i++) {
                memcpy(whole + i * PANEL_KEYS + key + part, narrow + i * store->panel_keys + part,
                       NARROWEST * sizeof(float));
            }
        }
        memcpy(whole + (PANEL_KEYS + key) * store->head_size, narrow + panel_floats(store),
               panel_floats(store) * sizeof(float));
    }
}

void kv_store_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                   uint32_t count, float *scratch, struct segment *segment)
{
    size_t whole_floats = (size_t)PANEL_KEYS * store->head_size;
    const float *panel = store->blocks;
    segment->head_size = store->head_size;
    segment->upcoming_count = 0;
    /* The table may end with the last position, so later panels repeat that one's. */
    for (uint32_t i = 0, key = 0; i < SEGMENT_PANELS; i++, key += PANEL_KEYS) {
        if (key < count && store->panel_keys == PANEL_KEYS) {
            panel = panel_find(store, head, first + key);
        } else if (key < count) {
            float *whole = scratch + whole_floats * 2 * i;
            panel_gather(store, head, first + key, MIN(count - key, PANEL_KEYS), whole);
            panel = whole;
        }
        segment->keys[i] = panel;
        segment->values[i] = panel + whole_floats;
    }
}

void kv_store_foresee(const struct kv_store *store, struct kv_head head, uint32_t first,
                      uint32_t count, struct segment *segment)
{
    /* Narrow panels are gathered by copying, which is over before attention begins. */
    if (store->panel_keys < PANEL_KEYS)
        return;
    segment->upcoming_count = divide_up(count, PANEL_KEYS);
    for (uint32_t i = 0; i < segment->upcoming_count; i++)
        segment->upcoming[i] = panel_find(store, head, first + i * PANEL_KEYS);
}
