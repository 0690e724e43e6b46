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
    struct heads heads = program_heads(config->program);
    uint32_t block_size = config->limits.block_size;
    size_t head_bytes = config->kv_is_fp8 ? heads.size + sizeof(float) : heads.size * sizeof(float);
    *store = (struct kv_store){
        .simd = simd,
        .is_fp8 = config->kv_is_fp8,
        .block_size = block_size,
        .panel_keys = MIN(block_size, PANEL_KEYS),
        .kv_heads = heads.kv,
        .head_size = heads.size,
        .token_bytes = 2 * head_bytes,
        .block_bytes = 2 * head_bytes * config->program->block_layers * heads.kv * block_size,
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

/* A page is one block's part of one plane. */
static size_t page_bytes(const struct kv_store *store)
{
    return store->block_size * store->token_bytes;
}

static uint8_t *page_find(const struct kv_store *store, size_t plane, size_t block)
{
    return store->blocks + (plane * store->block_count + block) * page_bytes(store);
}

void kv_store_copy(const struct kv_store *store, const struct plan_copy *copy)
{
    uint8_t *swapped = store->swap_blocks + copy->swap_block * store->block_bytes;
    size_t bytes = page_bytes(store);
    for (size_t plane = 0; plane * bytes < store->block_bytes; plane++, swapped += bytes) {
        uint8_t *page = page_find(store, plane, copy->block);
        memcpy(copy->to_swap ? swapped : page, copy->to_swap ? page : swapped, bytes);
    }
}

/* The elements in a panel's keys. Its values follow them. */
static size_t panel_elements(const struct kv_store *store)
{
    return (size_t)store->panel_keys * store->head_size;
}

static void *panel_find(const struct kv_store *store, struct kv_head head, uint32_t position)
{
    size_t block = head.table[position >> __builtin_ctz(store->block_size)];
    size_t first_key = position & (store->block_size - store->panel_keys);
    size_t plane = (size_t)head.block_layer * store->kv_heads + head.head;
    return page_find(store, plane, block) + first_key * store->token_bytes;
}

static void float32_write(const struct kv_store *store, float *panel, size_t index,
                          const float *key, const float *value)
{
    for (size_t i = 0; i < store->head_size; i++)
        panel[i * store->panel_keys + index] = key[i];
    memcpy(panel + panel_elements(store) + index * store->head_size, value,
           store->head_size * sizeof *value);
}

/* The value's place serves as scratch for the key's codes, which are then transposed. */
static void fp8_write(const struct kv_store *store, uint8_t *panel, size_t index, const float *key,
                      const float *value)
{
    size_t size = store->head_size;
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
        fp8_write(store, panel, index, key, value);
    else
        float32_write(store, panel, index, key, value);
}

/* Whether attention can read panels where they lie. */
static bool store_is_direct(const struct kv_store *store)
{
    return store->panel_keys == PANEL_KEYS && !store->is_fp8;
}

/* The size of a whole panel of keys and values, as attention reads it. */
static size_t whole_floats(const struct kv_store *store)
{
    return (size_t)2 * PANEL_KEYS * store->head_size;
}

/* The scratch holds a segment and one more panel. That panel is room to gather in, and for a vector
 * that is read past the end. */
size_t kv_store_scratch_floats(const struct kv_store *store)
{
    return store_is_direct(store) ? 0 : (SEGMENT_PANELS + 1) * whole_floats(store);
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
    size_t size = store->head_size;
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
    float *whole = scratch + key / PANEL_KEYS * whole_floats(store);
    if (store->panel_keys == PANEL_KEYS) {
        uint32_t next = MIN(key + FP8_PREFETCH_PANELS * PANEL_KEYS, count - 1);
        store->simd->decode_fp8_panel(whole, panel_find(store, head, first + key), store->head_size,
                                      panel_find(store, head, first + next));
        return whole;
    }
    uint8_t *gathered = (uint8_t *)(store->is_fp8 ? whole + whole_floats(store) : whole);
    panel_gather(store, head, first + key, MIN(count - key, PANEL_KEYS), gathered);
    if (store->is_fp8)
        store->simd->decode_fp8_panel(whole, gathered, store->head_size, gathered);
    return whole;
}

void kv_store_read(const struct kv_store *store, struct kv_head head, uint32_t first,
                   uint32_t count, float *scratch, struct segment *segment)
{
    const float *panel = NULL;
    segment->head_size = store->head_size;
    segment->upcoming_count = 0;
    /* The block table may end at the last position, so later panels repeat the last panel. */
    for (uint32_t i = 0, key = 0; i < SEGMENT_PANELS; i++, key += PANEL_KEYS) {
        if (i == 0 || key < count)
            panel = panel_read(store, head, first, count, key, scratch);
        segment->keys[i] = panel;
        segment->values[i] = panel + whole_floats(store) / 2;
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
