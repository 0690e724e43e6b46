/* Finds keys and values in the KV pool, and converts them to and from its format. */
#include "kernels/cpu/kv_store.h"

#include <string.h>

#include "runtime/byte_size.h"
#include "runtime/integer.h"

enum {
    NARROWEST_KEYS = 4,
    FP8_PREFETCH_PANELS = 2, /* how far prefetching runs ahead of widening */
};

void kv_store_init(struct kv_store *store, const struct device_config *config,
                   const struct simd *simd)
{
    uint32_t block_size = config->limits.block_size;
    struct block_layout layout =
        block_layout_of(config->program, BLOCK_UNIT_HEAD, config->kv_is_fp8 ? 1 : sizeof(float));
    *store = (struct kv_store){
        .simd = simd,
        .is_fp8 = config->kv_is_fp8,
        .block_size = block_size,
        .panel_keys = MIN(block_size, PANEL_KEYS),
        .layout = layout,
        .block_bytes = block_layout_bytes(&layout) * block_size,
    };
}

bool kv_store_allocate(struct kv_store *store, uint32_t blocks, uint32_t swap_blocks,
                       struct workspace *workspace, struct error *error)
{
    /* Attention may read one vector past the last value. */
    size_t padded_bytes = blocks * store->block_bytes + SIMD_MAX_LANES * sizeof(float);
    store->block_count = blocks;
    store->blocks = workspace_new(workspace, padded_bytes, 1);
    if (!store->blocks) {
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory for a KV pool of %s. Use a smaller --kv-memory.",
                         byte_size(blocks * store->block_bytes).text);
    }
    store->swap_blocks = workspace_new(workspace, swap_blocks, store->block_bytes);
    if (!store->swap_blocks) {
        return error_set(error, TROUPE_NO_MEMORY,
                         "out of host memory for %s of swap. Use a smaller --swap-memory.",
                         byte_size(swap_blocks * store->block_bytes).text);
    }
    return true;
}

static size_t cell_bytes(const struct kv_store *store)
{
    return store->block_size * store->layout.cell_bytes;
}

static uint8_t *cell_find(const struct kv_store *store, size_t plane, size_t block)
{
    return store->blocks + (plane * store->block_count + block) * cell_bytes(store);
}

struct kv_head kv_store_head(const struct kv_store *store, const struct kv_layer *layer,
                             uint32_t head, const uint32_t *table)
{
    struct block_place place = block_layout_find(&store->layout, layer->cache,
                                                 layer->block_layer * layer->heads.kv + head);
    return (struct kv_head){
        .table = table,
        .pages = cell_find(store, place.plane, 0) + place.offset * store->block_size,
        .token_bytes = store->layout.unit_bytes[layer->cache],
        .size = layer->heads.size,
    };
}

void kv_store_copy(const struct kv_store *store, const struct plan_copy *copy)
{
    uint8_t *swapped = store->swap_blocks + copy->swap_block * store->block_bytes;
    size_t bytes = cell_bytes(store);
    for (size_t plane = 0; plane < store->layout.planes; plane++, swapped += bytes) {
        uint8_t *cell = cell_find(store, plane, copy->block);
        memcpy(copy->to_swap ? swapped : cell, copy->to_swap ? cell : swapped, bytes);
    }
}

static void *panel_find(const struct kv_store *store, struct kv_head head, uint32_t position)
{
    size_t block = head.table[position >> __builtin_ctz(store->block_size)];
    size_t first_key = position & (store->block_size - store->panel_keys);
    return head.pages + block * cell_bytes(store) + first_key * head.token_bytes;
}

static void float32_write(const struct kv_store *store, float *panel, size_t index, size_t size,
                          const float *key, const float *value)
{
    for (size_t i = 0; i < size; i++)
        panel[i * store->panel_keys + index] = key[i];
    memcpy(panel + (store->panel_keys + index) * size, value, size * sizeof *value);
}

/* The value's place serves as scratch for the key's codes, which are then transposed. */
static void fp8_write(const struct kv_store *store, uint8_t *panel, size_t index, size_t size,
                      const float *key, const float *value)
{
    size_t keys = store->panel_keys;
    uint8_t *codes = panel + (keys + index) * size;
    float *scales = (float *)(panel + 2 * keys * size);
    scales[index] = store->simd->encode_fp8(codes, key, size);
    for (size_t i = 0; i < size; i++)
        panel[i * keys + index] = codes[i];
    scales[keys + index] = store->simd->encode_fp8(codes, value, size);
}

void kv_store_write(const struct kv_store *store, struct kv_head head, uint32_t position,
                    const float *key, const float *value)
{
    void *panel = panel_find(store, head, position);
    size_t index = position & (store->panel_keys - 1);
    if (store->is_fp8)
        fp8_write(store, panel, index, head.size, key, value);
    else
        float32_write(store, panel, index, head.size, key, value);
}

/* Whether attention can read panels where they lie. */
static bool store_is_direct(const struct kv_store *store)
{
    return store->panel_keys == PANEL_KEYS && !store->is_fp8;
}

/* The size of a whole panel of keys and values, as attention reads it. */
static size_t whole_floats(uint32_t head_size)
{
    return (size_t)2 * PANEL_KEYS * head_size;
}

/* The scratch holds a segment and one more panel. That panel is room to gather in, and for a vector
 * that is read past the end. */
size_t kv_store_scratch_floats(const struct kv_store *store, uint32_t head_size)
{
    return store_is_direct(store) ? 0 : (SEGMENT_PANELS + 1) * whole_floats(head_size);
}

/* Copies the rows of a narrow panel into a whole panel. A row has an element for each key. */
static inline void rows_spread(uint8_t *whole, const uint8_t *narrow, size_t keys, size_t rows,
                               size_t element_bytes)
{
    for (size_t key = 0; key < keys; key += NARROWEST_KEYS) {
        for (size_t row = 0; row < rows; row++) {
            memcpy(whole + (row * PANEL_KEYS + key) * element_bytes,
                   narrow + (row * keys + key) * element_bytes, NARROWEST_KEYS * element_bytes);
        }
    }
}

/* Joins narrow panels into a whole one, from the `count` positions that start at `first`. */
static void panel_gather(const struct kv_store *store, struct kv_head head, uint32_t first,
                         uint32_t count, uint8_t *whole)
{
    size_t size = head.size;
    size_t keys = store->panel_keys;
    size_t head_bytes = store->is_fp8 ? size : size * sizeof(float);
    for (size_t key = 0; key < count; key += keys) {
        const uint8_t *narrow = panel_find(store, head, first + key);
        memcpy(whole + (PANEL_KEYS + key) * head_bytes, narrow + keys * head_bytes,
               keys * head_bytes);
        if (store->is_fp8) {
            rows_spread(whole + key, narrow, keys, size, 1);
            rows_spread(whole + 2 * size * PANEL_KEYS + key * sizeof(float),
                        narrow + 2 * size * keys, keys, 2, sizeof(float));
        } else {
            rows_spread(whole + key * sizeof(float), narrow, keys, size, sizeof(float));
        }
    }
}

/* Returns the whole float32 panel at position first + key. Only `count` positions from `first`
 * exist. */
static const float *panel_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                               uint32_t count, uint32_t key, float *scratch)
{
    if (store_is_direct(store))
        return panel_find(store, head, first + key);
    float *whole = scratch + key / PANEL_KEYS * whole_floats(head.size);
    if (store->panel_keys == PANEL_KEYS) {
        uint32_t next = MIN(key + FP8_PREFETCH_PANELS * PANEL_KEYS, count - 1);
        store->simd->decode_fp8_panel(whole, panel_find(store, head, first + key), head.size,
                                      panel_find(store, head, first + next));
        return whole;
    }
    uint8_t *gathered = (uint8_t *)(store->is_fp8 ? whole + whole_floats(head.size) : whole);
    panel_gather(store, head, first + key, MIN(count - key, PANEL_KEYS), gathered);
    if (store->is_fp8)
        store->simd->decode_fp8_panel(whole, gathered, head.size, gathered);
    return whole;
}

void kv_store_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                   uint32_t count, float *scratch, struct segment *segment)
{
    const float *panel = NULL;
    segment->head_size = head.size;
    segment->upcoming_count = 0;
    /* The block table may end at the last position, so later panels repeat the last panel. */
    for (uint32_t i = 0, key = 0; i < SEGMENT_PANELS; i++, key += PANEL_KEYS) {
        if (i == 0 || key < count)
            panel = panel_read(store, head, first, count, key, scratch);
        segment->keys[i] = panel;
        segment->values[i] = panel + whole_floats(head.size) / 2;
    }
}

void kv_store_set_upcoming(const struct kv_store *store, struct kv_head head, uint32_t first,
                           uint32_t count, struct segment *segment)
{
    /* Narrow panels are gathered by copying, which is over before attention begins. */
    if (store->panel_keys < PANEL_KEYS)
        return;
    segment->upcoming_count = divide_up(count, PANEL_KEYS);
    for (uint32_t i = 0; i < segment->upcoming_count; i++)
        segment->upcoming[i] = panel_find(store, head, first + i * PANEL_KEYS);
}
