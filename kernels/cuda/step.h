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
    LARGE_HEAD_TILE_QUERIES = 16,
    LARGE_HEAD_WIDE_TILE_ELEMENTS = 16384, /* queries times the head size */
    TILE_BLOCKS_PER_SM = 2,                /* for narrow tiles */
    TILE_WHOLE = -1,                       /* in `partial` */
    PARTIAL_EXTRAS = 2, /* a partial result is head_size values, then their maximum and sum */
};

/* Tensor cores serve these sizes of heads. One warp holds all of a small head's result. */
HOST_DEVICE bool head_is_small(uint32_t size)
{
    return size == 64 || size == 96 || size == 128;
}

HOST_DEVICE bool head_is_large(uint32_t size)
{
    return size == 256 || size == 512;
}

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
    uint32_t first_key; /* no query sees an earlier one */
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

/* Where narrow tiles lie, which may differ between replays of one graph. */
struct step_tile_range {
    uint32_t offset; /* in bytes, from this struct */
    uint32_t count;
};

/* Attention's work for one kind of layer: those with the same heads and window. The counts are what
 * a launch or a graph is sized for. */
struct step_attention {
    const struct step_tile_range *tile_range; /* NULL if the portable kernel serves this kind */
    const struct step_merge *merges;
    const struct step_tile *wide_tiles;
    uint32_t tile_count; /* sizes the grid; its blocks loop over any number of tiles */
    uint32_t merge_count;
    uint32_t wide_tile_count; /* a graph has none */
};

/* The counts that a launch or a graph is sized for. */
struct step_size {
    uint32_t rows;
    uint32_t samples;
};

/* Addresses on the GPU. Up to and including `blocks`, those that a graph uses depend on the size
 * alone. */
struct step {
    struct step_size size;
    const struct plan_sample *samples;
    const struct step_row *rows;
    struct step_attention attention[MAX_CACHES]; /* for each kind of layer */
    const uint32_t *blocks;                      /* the first cache's tables */
    const troupe_logit_bias *biases;
    const uint32_t *masks;
    const int32_t *history;
};
