/* A plan as kernels read it, which step_builder.c writes. No other input of a kernel changes from
 * one step to the next, and so a CUDA graph can be replayed. */
#pragma once

#include "kernels/plan.h"
#include "kernels/window.h"

enum {
    /* Rows of activations, and both sides of a weight matrix, are padded to a multiple of this, so
     * that no kernel meets a ragged or unaligned row. Padding that a GEMM reads holds zeros. */
    WIDTH_MULTIPLE = 64,
};

HOST_DEVICE uint32_t padded(uint32_t width)
{
    return (width + WIDTH_MULTIPLE - 1) / WIDTH_MULTIPLE * WIDTH_MULTIPLE;
}

/* Attention cuts keys into segments at fixed positions. Short segments come first, so that one
 * short context still spreads over many SMs. Changing these changes the bits. */
enum {
    SEGMENT_SHORT_KEYS = 128,
    SEGMENT_SHORT_COUNT = 8,
    SEGMENT_LONG_KEYS = 512,
    SEGMENT_LONG_START = SEGMENT_SHORT_COUNT * SEGMENT_SHORT_KEYS,
};

enum {
    TILE_QUERIES = 64,
    WIDE_TILE_QUERIES = 128,
    TILE_WHOLE = -1,    /* in `partial` */
    PARTIAL_EXTRAS = 2, /* a partial result is head_size values, then their maximum and sum */
};

/* The first key of the segment after the one that holds `key`. */
HOST_DEVICE uint32_t segment_end(uint32_t key)
{
    return (key | ((key < SEGMENT_LONG_START ? SEGMENT_SHORT_KEYS : SEGMENT_LONG_KEYS) - 1)) + 1;
}

/* One token. A graph may have more rows than its plan, and those padding rows are all zeros. */
struct step_row {
    int32_t token;
    uint32_t slot;
    uint32_t position;
    uint32_t first_block;
    uint32_t is_live;
};

/* Attention's unit of work, done once for each KV head. A span's queries for one KV head are
 * numbered token by token, and within a token head by head. */
struct step_tile {
    uint32_t first_row; /* the span's first row */
    uint32_t position;  /* the span's position */
    uint32_t first_block;
    uint32_t first_query;
    uint32_t query_count;
    uint32_t first_key;
    uint32_t end_key;
    /* TILE_WHOLE, unless the tile covers only one segment of its keys. Then it is the index of the
     * partial result for the span's first row, and those of the other rows follow. */
    int32_t partial;
};

/* A row whose segments were computed separately, and must be merged. Unused entries are all
 * zeros. */
struct step_merge {
    uint32_t row;
    uint32_t first_partial;
    uint32_t partial_count;
    uint32_t partial_stride; /* the rows of its span */
};

/* The counts that may differ between replays of one graph. */
struct step_header {
    uint32_t block_count;
    uint32_t tile_count;
};

/* The counts that a launch or a graph is sized for. */
struct step_size {
    uint32_t rows;
    uint32_t samples;
    uint32_t merges;
    uint32_t tiles;      /* sizes the grid; its blocks loop over any number of tiles */
    uint32_t wide_tiles; /* a graph has none */
};

/* Addresses on the GPU. Up to and including `blocks`, they depend on the size alone. */
struct step {
    struct step_size size;
    const struct step_header *header;
    const struct plan_sample *samples;
    const struct step_row *rows;
    const struct step_merge *merges;
    const uint32_t *blocks; /* the first cache's tables, which the tiles follow */
    const struct step_tile *wide_tiles;
    const troupe_logit_bias *biases;
    const uint32_t *masks;
    const int32_t *history;
};
