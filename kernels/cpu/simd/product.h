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

/* TILE_WIDTH weight rows by some tokens, over one chunk. */
struct product_tile {
    const char *weights[TILE_WIDTH];
    struct rows inputs;
    uint32_t columns;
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

SIMD_INLINE void product_step(uint32_t height, enum dtype dtype, const struct product_tile *tile,
                              size_t column, uint32_t count, vec sums[][TILE_WIDTH])
{
    vec inputs[TILE_HEIGHT];
    foreach (t, height)
        inputs[t] = vec_load_up_to(rows_at(tile->inputs, t) + column, count, 0);
    foreach (r, TILE_WIDTH) {
        const char *bytes = tile->weights[r] + column * dtype_bytes(dtype);
        vec weights = vec_load_weights_up_to(bytes, dtype, count);
        foreach (t, height)
            sums[t][r] = vec_fma(weights, inputs[t], sums[t][r]);
    }
}

SIMD_INLINE void product_tile_run(uint32_t height, enum dtype dtype, struct product_tile *tile)
{
    vec sums[TILE_HEIGHT][TILE_WIDTH];
    foreach (t, height) {
        foreach (r, TILE_WIDTH)
            sums[t][r] = (vec){0};
    }
    uintptr_t ahead = tile->ahead;
    size_t column = 0;
    for (; column + LANES <= tile->columns; column += LANES) {
        foreach (i, product_prefetches_per_step(dtype)) {
            prefetch(ahead);
            ahead += tile->ahead_stride;
        }
        product_step(height, dtype, tile, column, LANES, sums);
    }
    tile->ahead = ahead;
    if (column < tile->columns)
        product_step(height, dtype, tile, column, tile->columns - column, sums);

    foreach (t, height) {
        quad_unaligned *outputs = (quad_unaligned *)(tile->outputs + t * PRODUCT_MAX_ROWS);
        quad total = vec_sum_each(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        if (!tile->is_first_chunk)
            total += *outputs;
        *outputs = total;
    }
}

SIMD_FUNCTION __attribute__((noinline)) void
product_tile_dispatch(uint32_t height, enum dtype dtype, struct product_tile *tile)
{
    switch (dtype) {
    case DTYPE_FLOAT32:
        TILE_CALL(height, product_tile_run, DTYPE_FLOAT32, tile);
        break;
    case DTYPE_FLOAT16:
        TILE_CALL(height, product_tile_run, DTYPE_FLOAT16, tile);
        break;
    case DTYPE_BFLOAT16:
        TILE_CALL(height, product_tile_run, DTYPE_BFLOAT16, tile);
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

    /* A group is read once for each tile of tokens, and the next is fetched evenly over them all.
     */
    struct product_tile tile;
    size_t step_bytes = dtype_bytes(dtype) * TILE_WIDTH * LANES;
    tile.ahead_stride =
        divide_up(step_bytes / product_prefetches_per_step(dtype), divide_up(tokens, TILE_HEIGHT));

    for (uint32_t group = 0; group < weights->rows; group += group_rows) {
        uint32_t group_end = MIN(group + group_rows, weights->rows);
        tile.ahead =
            (uintptr_t)weights->bytes + group_end * weights->row_bytes + PREFETCH_LEAD_BYTES;
        for (uint32_t column = 0; column < weights->columns; column += chunk_columns) {
            const char *chunk = weights->bytes + column * dtype_bytes(dtype);
            tile.columns = MIN(chunk_columns, weights->columns - column);
            tile.is_first_chunk = column == 0;
            for (uint32_t token = 0, height; token < tokens; token += height) {
                height = tile_height(tokens - token);
                tile.inputs = (struct rows){rows_at(inputs, token) + column, inputs.stride};
                for (uint32_t row = group; row < group_end; row += TILE_WIDTH) {
                    /* Past the last row, a tile repeats it into outputs that nobody reads. */
                    for (uint32_t r = 0; r < TILE_WIDTH; r++)
                        tile.weights[r] = chunk + MIN(row + r, group_end - 1) * weights->row_bytes;
                    tile.outputs = &outputs[token][row];
                    product_tile_dispatch(height, dtype, &tile);
                }
            }
        }
    }
}
