/* The matmul, straight from weights in their stored format.
 *
 * One output is summed in this order. Its columns are cut into chunks, whose size depends only on
 * the number of columns. In a chunk, each lane adds every LANES-th product in turn. The lanes are
 * added as a tree, and the chunks are added in turn. Tiles of every shape do just that, so they
 * agree bit for bit.
 *
 * A tile keeps its sums in registers. A chunk of its inputs stays in L1 while a group of weight
 * rows streams from L2, and meanwhile the next group is prefetched from memory. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    CHUNK_MAX_COLUMNS = 768,
    STREAM_MAX_TOKENS = LANES < 8 ? 0 : 3, /* narrow vectors cannot keep up with memory anyway */
};
_Static_assert(STREAM_MAX_TOKENS <= TILE_HEIGHT, "a stream's tokens are one tile");

/* Some weight rows by one tile's tokens, over one chunk. */
struct gemm_strip {
    struct matrix weights;
    struct rows inputs;
    bool is_first_chunk;
    float *outputs;
    uintptr_t ahead;     /* the next address to prefetch, which may be past the matrix */
    size_t ahead_stride; /* how far each prefetch moves it */
};

/* Enough to fetch as many bytes as a tile reads. */
SIMD_INLINE uint32_t gemm_prefetches_per_vector(enum dtype dtype)
{
    return divide_up(dtype_bytes(dtype) * TILE_WIDTH * LANES, CACHE_LINE_BYTES);
}

SIMD_INLINE void gemm_accumulate(uint32_t height, uint32_t width, enum dtype dtype, bool in_pairs,
                                 const char *const *rows, struct rows tokens, size_t column,
                                 uint32_t count, vec sums[][TILE_WIDTH])
{
    vec inputs[TILE_HEIGHT];
    foreach (t, height)
        inputs[t] = vec_load_up_to(rows_at(tokens, t) + column, count, 0);
    foreach (r, width) {
        vec weights = vec_load_weights_up_to(rows[r] + column * dtype_bytes(dtype), dtype, count);
        foreach (t, height)
            sums[t][r] = vec_multiply_add(in_pairs, weights, inputs[t], sums[t][r]);
    }
}

SIMD_INLINE void gemm_tile(uint32_t height, enum dtype dtype, bool in_pairs,
                           struct gemm_strip *strip, uint32_t row)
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
        foreach (i, gemm_prefetches_per_vector(dtype)) {
            prefetch(ahead);
            ahead += strip->ahead_stride;
        }
        gemm_accumulate(height, TILE_WIDTH, dtype, in_pairs, rows, strip->inputs, column, LANES,
                        sums);
    }
    if (column < weights->columns)
        gemm_accumulate(height, TILE_WIDTH, dtype, in_pairs, rows, strip->inputs, column,
                        weights->columns - column, sums);
    prefetch_pages(strip->ahead + PREFETCH_PAGES_DISTANCE_BYTES, ahead - strip->ahead);
    strip->ahead = ahead;

    foreach (t, height) {
        quad_unaligned *outputs = (quad_unaligned *)(strip->outputs + t * GEMM_MAX_ROWS + row);
        quad total = vec_sum_each(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        if (!strip->is_first_chunk)
            total += *outputs;
        *outputs = total;
    }
}

SIMD_INLINE void gemm_strip_run(uint32_t height, enum dtype dtype, bool in_pairs,
                                struct gemm_strip *strip)
{
    struct gemm_strip local = *strip; /* a copy, which no store of an output can alias */
    for (uint32_t row = 0; row < local.weights.rows; row += TILE_WIDTH)
        gemm_tile(height, dtype, in_pairs, &local, row);
    strip->ahead = local.ahead;
}

/* Calls function(h, dtype, in_pairs, ...) with constants for the height and the weights' form. */
#define GEMM_CALL(most, height, weights, function, ...)                                  \
    do {                                                                                 \
        if (SIMD_LANE_PRODUCTS == 2 && (weights)->in_pairs)                              \
            TILE_CALL_UP_TO(most, height, function, DTYPE_FLOAT32, true, __VA_ARGS__);   \
        else if ((weights)->dtype == DTYPE_FLOAT32)                                      \
            TILE_CALL_UP_TO(most, height, function, DTYPE_FLOAT32, false, __VA_ARGS__);  \
        else if ((weights)->dtype == DTYPE_FLOAT16)                                      \
            TILE_CALL_UP_TO(most, height, function, DTYPE_FLOAT16, false, __VA_ARGS__);  \
        else                                                                             \
            TILE_CALL_UP_TO(most, height, function, DTYPE_BFLOAT16, false, __VA_ARGS__); \
    } while (0)

SIMD_FUNCTION __attribute__((noinline)) void gemm_strip(uint32_t height, struct gemm_strip *strip)
{
    GEMM_CALL(TILE_HEIGHT, height, &strip->weights, gemm_strip_run, strip);
}

/* One row at a time, since a processor's own prefetcher is fastest on a single stream. */
SIMD_INLINE void gemm_stream(uint32_t height, enum dtype dtype, bool in_pairs,
                             struct matrix weights, struct rows inputs, uint32_t chunk_columns,
                             float (*outputs)[GEMM_MAX_ROWS])
{
    for (uint32_t row = 0; row < weights.rows; row++) {
        const char *bytes = weights.bytes + row * weights.row_bytes;
        prefetch_pages((uintptr_t)bytes + PREFETCH_PAGES_DISTANCE_BYTES, weights.row_bytes);
        for (uint32_t first = 0; first < weights.columns; first += chunk_columns) {
            uint32_t end = MIN(first + chunk_columns, weights.columns);
            vec sums[TILE_HEIGHT][TILE_WIDTH];
            foreach (t, height)
                sums[t][0] = (vec){0};
            size_t column = first;
            for (; column + LANES <= end; column += LANES) {
                prefetch((uintptr_t)bytes + column * dtype_bytes(dtype) + PREFETCH_DISTANCE_BYTES);
                gemm_accumulate(height, 1, dtype, in_pairs, &bytes, inputs, column, LANES, sums);
            }
            if (column < end)
                gemm_accumulate(height, 1, dtype, in_pairs, &bytes, inputs, column, end - column,
                                sums);
            foreach (t, height)
                outputs[t][row] =
                    first ? vec_sum(sums[t][0]) + outputs[t][row] : vec_sum(sums[t][0]);
        }
    }
}

SIMD_FUNCTION void gemm_multiply(const struct matrix *weights, struct rows inputs, uint32_t tokens,
                                 float (*outputs)[GEMM_MAX_ROWS])
{
    enum dtype dtype = weights->dtype;
    uint32_t chunks = divide_up(weights->columns, CHUNK_MAX_COLUMNS);
    uint32_t chunk_columns = round_up(divide_up(weights->columns, chunks), SIMD_MAX_LANES);
    if (tokens <= STREAM_MAX_TOKENS) {
        GEMM_CALL(STREAM_MAX_TOKENS, tokens, weights, gemm_stream, *weights, inputs, chunk_columns,
                  outputs);
        return;
    }
    uint32_t group_rows = tokens <= GEMM_FEW_TOKENS ? TILE_WIDTH : weights->rows;

    /* A group is read once for each tile of tokens, and the next is fetched evenly meanwhile. */
    struct gemm_strip strip = {.weights = *weights};
    size_t vector_bytes = dtype_bytes(dtype) * TILE_WIDTH * LANES;
    strip.ahead_stride =
        divide_up(vector_bytes / gemm_prefetches_per_vector(dtype), divide_up(tokens, TILE_HEIGHT));

    for (uint32_t row = 0; row < weights->rows; row += group_rows) {
        const char *group = weights->bytes + row * weights->row_bytes;
        strip.weights.rows = MIN(group_rows, weights->rows - row);
        strip.ahead =
            (uintptr_t)group + strip.weights.rows * weights->row_bytes + PREFETCH_DISTANCE_BYTES;
        for (uint32_t column = 0; column < weights->columns; column += chunk_columns) {
            strip.weights.bytes = group + column * dtype_bytes(dtype);
            strip.weights.columns = MIN(chunk_columns, weights->columns - column);
            strip.is_first_chunk = column == 0;
            for (uint32_t token = 0, height; token < tokens; token += height) {
                height = tile_height(tokens - token);
                strip.inputs = (struct rows){rows_at(inputs, token) + column, inputs.stride};
                strip.outputs = &outputs[token][row];
                gemm_strip(height, &strip);
            }
        }
    }
}
