/* The matrix product, straight from weights in their stored format.
 *
 * The order of one output's sum: its columns are cut into chunks, by their number alone; in a
 * chunk, each lane adds every LANES-th product in turn; the lanes are added as a tree; and the
 * chunks are added in turn. Tiles of every height do just that, so they agree bit for bit.
 *
 * A tile keeps its sums in registers, a chunk of its inputs stays in the first cache while a group
 * of weight rows passes by from the second, and meanwhile the next group arrives from memory. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    CHUNK_MAX_COLUMNS = 768,
};

/* Some weight rows by one tile's tokens, over one chunk. */
struct product_strip {
    struct matrix weights;
    struct rows inputs;
    bool is_first_chunk;
    float *outputs;
    uintptr_t ahead;     /* the next address to prefetch, which may be past the matrix */
    size_t ahead_stride; /* how far each prefetch moves it */
};

/* Enough to fetch as many bytes as a tile reads. */
SIMD_INLINE uint32_t product_prefetches_per_step(enum dtype dtype)
{
    return divide_up(dtype_bytes(dtype) * TILE_WIDTH * LANES, CACHE_LINE_BYTES);
}

SIMD_INLINE void product_step(uint32_t height, enum dtype dtype, const char *const *rows,
                              struct rows tokens, size_t column, uint32_t count,
                              vec sums[][TILE_WIDTH])
{
    vec inputs[TILE_HEIGHT];
    foreach (t, height)
        inputs[t] = vec_load_up_to(rows_at(tokens, t) + column, count, 0);
    foreach (r, TILE_WIDTH) {
        vec weights = vec_load_weights_up_to(rows[r] + column * dtype_bytes(dtype), dtype, count);
        foreach (t, height)
            sums[t][r] = vec_fma(weights, inputs[t], sums[t][r]);
    }
}

SIMD_INLINE void product_tile(uint32_t height, enum dtype dtype, struct product_strip *strip,
                              uint32_t row)
{
    /* Past the last row, a tile repeats it into outputs that nobody reads. */
    const struct matrix *weights = &strip->weights;
    const char *rows[TILE_WIDTH];
    vec sums[TILE_HEIGHT][TILE_WIDTH];
    foreach (r, TILE_WIDTH) {
        rows[r] = weights->bytes + MIN(row + r, weights->rows - 1) * weights->row_bytes;
        foreach (t, height)
            sums[t][r] = (vec){0};
    }
    size_t column = 0;
    uintptr_t ahead = strip->ahead;
    for (; column + LANES <= weights->columns; column += LANES) {
        foreach (i, product_prefetches_per_step(dtype)) {
            prefetch(ahead);
            ahead += strip->ahead_stride;
        }
        product_step(height, dtype, rows, strip->inputs, column, LANES, sums);
    }
    if (column < weights->columns)
        product_step(height, dtype, rows, strip->inputs, column, weights->columns - column, sums);
    prefetch_pages(strip->ahead + PREFETCH_PAGES_LEAD_BYTES, ahead - strip->ahead);
    strip->ahead = ahead;

    foreach (t, height) {
        quad_unaligned *outputs = (quad_unaligned *)(strip->outputs + t * PRODUCT_MAX_ROWS + row);
        quad total = vec_sum_each(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        if (!strip->is_first_chunk)
            total += *outputs;
        *outputs = total;
    }
}

SIMD_INLINE void product_strip_run(uint32_t height, enum dtype dtype, struct product_strip *strip)
{
    struct product_strip held = *strip; /* or every store of an output might have changed it */
    for (uint32_t row = 0; row < held.weights.rows; row += TILE_WIDTH)
        product_tile(height, dtype, &held, row);
    strip->ahead = held.ahead;
}

SIMD_FUNCTION __attribute__((noinline)) void product_strip(uint32_t height,
                                                           struct product_strip *strip)
{
    switch (strip->weights.dtype) {
    case DTYPE_FLOAT32:
        TILE_CALL(height, product_strip_run, DTYPE_FLOAT32, strip);
        break;
    case DTYPE_FLOAT16:
        TILE_CALL(height, product_strip_run, DTYPE_FLOAT16, strip);
        break;
    case DTYPE_BFLOAT16:
        TILE_CALL(height, product_strip_run, DTYPE_BFLOAT16, strip);
        break;
    }
}

SIMD_FUNCTION void product_multiply(const struct matrix *weights, struct rows inputs,
                                    uint32_t tokens, float (*outputs)[PRODUCT_MAX_ROWS])
{
    enum dtype dtype = weights->dtype;
    uint32_t chunks = divide_up(weights->columns, CHUNK_MAX_COLUMNS);
    uint32_t chunk_columns = round_up(divide_up(weights->columns, chunks), SIMD_MAX_LANES);
    uint32_t group_rows = tokens <= PRODUCT_FEW_TOKENS ? TILE_WIDTH : weights->rows;

    /* A group is read once for each tile of tokens, and the next is fetched evenly meanwhile. */
    struct product_strip strip = {.weights = *weights};
    size_t step_bytes = dtype_bytes(dtype) * TILE_WIDTH * LANES;
    strip.ahead_stride =
        divide_up(step_bytes / product_prefetches_per_step(dtype), divide_up(tokens, TILE_HEIGHT));

    for (uint32_t row = 0; row < weights->rows; row += group_rows) {
        const char *group = weights->bytes + row * weights->row_bytes;
        strip.weights.rows = MIN(group_rows, weights->rows - row);
        strip.ahead =
            (uintptr_t)group + strip.weights.rows * weights->row_bytes + PREFETCH_LEAD_BYTES;
        for (uint32_t column = 0; column < weights->columns; column += chunk_columns) {
            strip.weights.bytes = group + column * dtype_bytes(dtype);
            strip.weights.columns = MIN(chunk_columns, weights->columns - column);
            strip.is_first_chunk = column == 0;
            for (uint32_t token = 0, height; token < tokens; token += height) {
                height = tile_height(tokens - token);
                strip.inputs = (struct rows){rows_at(inputs, token) + column, inputs.stride};
                strip.outputs = &outputs[token][row];
                product_strip(height, &strip);
            }
        }
    }
}
