/* A plan as kernels read it. stage.c writes this form; nothing else on the device changes from one
 * step to the next, which is what lets a graph be replayed. */
#pragma once

#include "kernels/plan.h"
#include "kernels/window.h"

enum {
    /* Every matrix and activation is padded with zeros to a multiple of this, in both directions
     * for weights, so that no kernel meets a ragged or unaligned row. */
    WIDTH_MULTIPLE = 64,
};

HOST_DEVICE uint32_t padded(uint32_t width)
{
    return (width + WIDTH_MULTIPLE - 1) / WIDTH_MULTIPLE * WIDTH_MULTIPLE;
}

/* Attention cuts keys into segments at fixed positions. Short ones come first, so that one short
 * context still spreads over many SMs. Changing these changes the bits. */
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

/* One token. A graph has more rows than its plan, and the spare ones are all zeros. */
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
    uint32_t first_row; /* the span's */
    uint32_t position;  /* likewise */
    uint32_t first_block;
    uint32_t first_query;
    uint32_t query_count;
    uint32_t first_key;
    uint32_t end_key;
    /* If the keys are only one segment of those needed, where the span's first row's result goes.
     * Those of its other rows follow. */
    int32_t partial;
};

/* A row whose segments were computed apart. Spare ones are all zeros. */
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
    uint32_t tiles;      /* sizes a grid, which takes any number */
    uint32_t wide_tiles; /* a graph has none */
};

/* Device addresses. Up to `blocks` they depend on the size alone. */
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
