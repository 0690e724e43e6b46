/* Where each KV layer lies in the blocks of one device.
 *
 * A pool is [plane][block], so attention finds neighbouring blocks side by side. A *cell* is one
 * block's part of one plane, and holds one or more units. A unit is a layer or a KV head, as the
 * back end chooses. If all layers are alike, a cell is one unit. */
#pragma once

#include "kernels/window.h"

struct program;

enum block_unit {
    BLOCK_UNIT_LAYER,
    BLOCK_UNIT_HEAD,
};

/* Sizes are for one token. Multiply them by the tokens in a block. */
struct block_layout {
    uint32_t planes;
    uint64_t cell_bytes;
    uint32_t units[MAX_CACHES]; /* in one block of each cache */
    uint64_t unit_bytes[MAX_CACHES];
};

struct block_place {
    uint32_t plane;
    uint64_t offset; /* in the cell */
};

/* One token's key and value in one KV head. `element_bytes` is 1 for FP8, where each of the two
 * also has a float32 scale. */
static inline uint64_t kv_head_bytes(uint32_t head_size, uint32_t element_bytes)
{
    return 2 * ((uint64_t)head_size * element_bytes + (element_bytes == 1 ? sizeof(float) : 0));
}

/* Makes a block as small as its largest cache allows. `element_bytes` is as in kv_head_bytes. */
struct block_layout block_layout_of(const struct program *program, enum block_unit unit,
                                    uint32_t element_bytes);

static inline uint64_t block_layout_bytes(const struct block_layout *layout)
{
    return layout->planes * layout->cell_bytes;
}

static inline struct block_place block_layout_find(const struct block_layout *layout,
                                                   uint32_t cache, uint32_t unit)
{
    return (struct block_place){unit % layout->planes,
                                unit / layout->planes * layout->unit_bytes[cache]};
}
