/* The matmul with packed weights. Lanes hold different outputs, so a group may be any columns at
 * all, and a scale or a zero is one vector.
 *
 * The order of one output's sum: each group is cut into runs of RUN_COLUMNS; a run adds its
 * unscaled products in turn; and each run, times its scale, is added in turn.
 *
 * A few tokens take the codes straight from memory, through registers. For more, a run is widened
 * once, into L1. Widening is exact, so the two agree bit for bit. */
#pragma once

#include "kernels/cpu/simd/vector.h"

enum {
    SLAB_ROWS = SLAB_VECTORS * LANES,
    RUN_COLUMNS = 64,
    DIRECT_MAX_TOKENS = 2,
};

struct slab_run {
    const uint8_t *group; /* its scales and zeros */
    const void *scales;   /* in float32 */
    const uint8_t *codes;
    const uint32_t *columns;
    uint32_t count;
    uintptr_t ahead;     /* the next address to prefetch, which may be past the matrix */
    size_t ahead_stride; /* how far each column moves it */
};

/* Gives each code plus a power of two. That power is chosen so that the nibble's lowest bit is
 * worth 1 where it lies, which saves a shift. */
SIMD_INLINE void slab_load_nibbles(vec *raised, const uint8_t *codes)
{
    vec_bits words = vec_load_halves((const char *)codes);
    foreach (v, SLAB_VECTORS)
        raised[v] = (vec)((words & 15U << 4 * v) | (127U + 23 - 4 * v) << 23);
}

SIMD_INLINE void slab_load_zeros(vec *zeros, enum slab_form form, const struct slab_run *run)
{
    if (form == SLAB_4_BIT)
        slab_load_nibbles(zeros, run->group + SLAB_ROWS * sizeof(float));
}

/* A stored byte is the exponent of a float32. The smallest, 2^-127, becomes 0. */
SIMD_INLINE void slab_load_exponents(vec *scales, const uint8_t *group)
{
    vec_bits words = (vec_bits)vec_load(group);
    foreach (v, SLAB_VECTORS)
        scales[v] = (vec)((words >> 8 * v & 255) << 23);
}

SIMD_INLINE void slab_load_column(vec *weights, enum slab_form form, const uint8_t *codes,
                                  const vec *zeros)
{
    if (form == SLAB_4_BIT)
        slab_load_nibbles(weights, codes);
    foreach (v, SLAB_VECTORS) {
        if (form == SLAB_4_BIT)
            weights[v] -= zeros[v];
        else if (form == SLAB_MXFP4)
            weights[v] = vec_from_fp4(vec_load_halves((const char *)codes) >> 4 * v);
        else if (form == SLAB_WIDENED)
            weights[v] = vec_load(codes + v * sizeof(vec));
        else if (v % 2 == 0)
            vec_load_fp8(weights + v, codes + v * LANES);
    }
}

SIMD_INLINE void slab_tile(uint32_t height, enum slab_form form, struct slab_run *run,
                           struct rows inputs, float *outputs)
{
    vec zeros[SLAB_VECTORS];
    vec sums[TILE_HEIGHT][SLAB_VECTORS];
    slab_load_zeros(zeros, form, run);
    foreach (t, height) {
        foreach (v, SLAB_VECTORS)
            sums[t][v] = (vec){0};
    }
    uintptr_t ahead = run->ahead;
    for (size_t i = 0; i < run->count; i++, ahead += run->ahead_stride) {
        prefetch(ahead);
        vec splats[TILE_HEIGHT];
        vec weights[SLAB_VECTORS];
        foreach (t, height)
            splats[t] = vec_splat(rows_at(inputs, t)[run->columns[i]]);
        slab_load_column(weights, form, run->codes + i * slab_column_bytes(form, SLAB_ROWS), zeros);
        foreach (v, SLAB_VECTORS) {
            foreach (t, height)
                sums[t][v] = vec_fma(weights[v], splats[t], sums[t][v]);
        }
    }
    run->ahead = ahead;
    const uint8_t *scales = run->scales;
    foreach (v, SLAB_VECTORS) {
        vec scale = vec_load(scales + v * sizeof(vec));
        foreach (t, height) {
            float *output = outputs + t * GEMM_MAX_ROWS + v * LANES;
            vec_store(output, vec_fma(sums[t][v], scale, vec_load(output)));
        }
    }
}

SIMD_INLINE void slab_widen(enum slab_form form, const struct slab_run *run,
                            vec (*widened)[SLAB_VECTORS])
{
    vec zeros[SLAB_VECTORS];
    slab_load_zeros(zeros, form, run);
    for (size_t i = 0; i < run->count; i++)
        slab_load_column(widened[i], form, run->codes + i * slab_column_bytes(form, SLAB_ROWS),
                         zeros);
}

SIMD_FUNCTION __attribute__((noinline)) void slab_run_widened(enum slab_form form,
                                                              struct slab_run run,
                                                              struct rows inputs, uint32_t tokens,
                                                              float *outputs)
{
    vec widened[RUN_COLUMNS][SLAB_VECTORS];
    if (form == SLAB_FP8)
        slab_widen(SLAB_FP8, &run, widened);
    else if (form == SLAB_MXFP4)
        slab_widen(SLAB_MXFP4, &run, widened);
    else
        slab_widen(SLAB_4_BIT, &run, widened);
    run.codes = (const uint8_t *)widened;
    for (size_t token = 0, height; token < tokens; token += height) {
        height = tile_height(tokens - token);
        TILE_CALL(height, slab_tile, SLAB_WIDENED, &run, rows_from(inputs, token),
                  outputs + token * GEMM_MAX_ROWS);
    }
}

SIMD_INLINE void slab_run(enum slab_form form, struct slab_run run, struct rows inputs,
                          uint32_t tokens, float *outputs)
{
    run.ahead = (uintptr_t)run.codes + PREFETCH_DISTANCE_BYTES;
    prefetch((uintptr_t)run.codes + PREFETCH_PAGES_DISTANCE_BYTES);
    if (tokens > DIRECT_MAX_TOKENS)
        slab_run_widened(form, run, inputs, tokens, outputs);
    else
        TILE_CALL_UP_TO(DIRECT_MAX_TOKENS, tokens, slab_tile, form, &run, inputs, outputs);
}

SIMD_INLINE void slabs_run(enum slab_form form, const struct packed *weights, struct rows inputs,
                           uint32_t tokens, float (*outputs)[GEMM_MAX_ROWS])
{
    size_t column_bytes = slab_column_bytes(form, SLAB_ROWS);
    size_t header_bytes = slab_header_bytes(form, SLAB_ROWS);
    struct slab_run run = {
        .codes = weights->bytes,
        .ahead_stride = divide_up(column_bytes, divide_up(tokens, TILE_HEIGHT)),
    };
    memset(outputs, 0, tokens * sizeof *outputs);
    for (uint32_t row = 0; row < weights->rows; row += SLAB_ROWS) {
        run.columns = weights->order;
        for (uint32_t group = 0; group < weights->group_count; group++) {
            vec exponents[SLAB_VECTORS];
            run.scales = run.group = run.codes;
            if (form == SLAB_MXFP4) {
                slab_load_exponents(exponents, run.group);
                run.scales = exponents;
            }
            run.codes += header_bytes;
            for (size_t at = 0; at < header_bytes; at += CACHE_LINE_BYTES)
                prefetch((uintptr_t)run.group + at + PREFETCH_DISTANCE_BYTES);
            for (uint32_t left = weights->group_sizes[group]; left > 0; left -= run.count) {
                run.count = MIN(left, RUN_COLUMNS);
                slab_run(form, run, inputs, tokens, &outputs[0][row]);
                run.codes += run.count * column_bytes;
                run.columns += run.count;
            }
        }
    }
}

/* Each form gets loops of its own. */
SIMD_FUNCTION void slab_multiply(const struct packed *weights, struct rows inputs, uint32_t tokens,
                                 float (*outputs)[GEMM_MAX_ROWS])
{
    if (weights->form == SLAB_FP8)
        slabs_run(SLAB_FP8, weights, inputs, tokens, outputs);
    else if (weights->form == SLAB_MXFP4)
        slabs_run(SLAB_MXFP4, weights, inputs, tokens, outputs);
    else
        slabs_run(SLAB_4_BIT, weights, inputs, tokens, outputs);
}
