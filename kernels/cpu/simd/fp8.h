/* Floats to FP8 codes and back, by the formulas of kernels/fp8.h. */
#pragma once

#include "kernels/cpu/simd/vector.h"

/* As integers, magnitudes keep their order, and NaN comes above them all. */
SIMD_INLINE float fp8_largest(const float *values, uint32_t count)
{
    vec_mask largest = {0};
    for (uint32_t i = 0; i < count; i += LANES) {
        vec_mask magnitude = (vec_mask)vec_load_up_to(values + i, count - i, 0) & INT32_MAX;
        largest = (vec_mask)vec_select(magnitude > largest, (vec)magnitude, (vec)largest);
    }
    return vec_sum((vec)largest * 0.0F) + vec_largest((vec)largest);
}

/* The magnitude, clamped to FP8_MAX. NaN gives FP8_MAX too. */
SIMD_INLINE vec fp8_magnitude(vec values)
{
    vec magnitude = (vec)((vec_bits)values & INT32_MAX);
    return vec_select(magnitude < FP8_MAX, magnitude, vec_splat(FP8_MAX));
}

/* The same as fp8_round, except that NaN gets an arbitrary code. */
SIMD_INLINE vec_bits fp8_codes(vec values)
{
    vec magnitude = fp8_magnitude(values);
    vec_bits bits = (vec_bits)magnitude;
    vec_bits normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    vec_bits subnormal = (vec_bits)(magnitude + 0x1p14F) & 15; /* whose last place is 2^-9 */
    vec_bits codes = (vec_bits)vec_select(magnitude < 0x1p-6F, (vec)subnormal, (vec)normal);
    return codes | ((vec_bits)values >> 24 & 0x80);
}

/* The sum of fp8_squared_error. */
SIMD_INLINE uint64_t fp8_squared_errors(const float *values, uint32_t count, float scale)
{
    enum {
        RUN_VALUES = 1024 * LANES /* an error is at most 2^20, so a lane holds their sum */
    };
    float inverse = 1 / scale;
    uint64_t total = 0;
    for (uint32_t first = 0; first < count; first += RUN_VALUES) {
        vec_mask sums = {0};
        for (uint32_t i = first; i < MIN(first + RUN_VALUES, count); i += LANES) {
            vec magnitude = fp8_magnitude(vec_load_up_to(values + i, count - i, 0) * inverse);
            /* Adding a power of two, whose last place is the code's, rounds as fp8_round does. */
            vec rounder = vec_max((vec)((vec_bits)magnitude & 0x7F800000), vec_splat(0x1p-6F));
            vec rounded = magnitude + rounder * 0x1p20F - rounder * 0x1p20F;
            vec_mask difference = __builtin_convertvector(rounded * 64, vec_mask) -
                                  __builtin_convertvector(magnitude * 64, vec_mask);
            sums += difference * difference;
        }
        foreach (lane, LANES)
            total += sums[lane];
    }
    return total;
}

SIMD_INLINE float fp8_encode_by(uint8_t *codes, const float *values, uint32_t count, float scale)
{
    typedef uint8_t vec_bytes __attribute__((vector_size(LANES)));
    float inverse = 1 / scale;
    for (uint32_t i = 0; i < count; i += LANES) {
        vec_bits wide = fp8_codes(vec_load_up_to(values + i, count - i, 0) * inverse);
        vec_bytes bytes = __builtin_convertvector(wide, vec_bytes);
        if (count - i >= LANES)
            memcpy(codes + i, &bytes, LANES);
        else
            memcpy(codes + i, &bytes, count - i);
    }
    return scale;
}

SIMD_FUNCTION float fp8_encode(uint8_t *codes, const float *values, uint32_t count)
{
    return fp8_encode_by(codes, values, count, fp8_scale(fp8_largest(values, count)));
}

SIMD_FUNCTION float fp8_encode_fitted(uint8_t *codes, const float *values, uint32_t count)
{
    float largest = fp8_largest(values, count);
    uint32_t best = 0;
    double least = INFINITY;
    for (uint32_t fit = 0; fit < FP8_FITS; fit++) {
        double cost =
            fp8_fit_cost(fp8_squared_errors(values, count, fp8_fit_scale(largest, fit)), fit);
        if (cost < least) {
            least = cost;
            best = fit;
        }
    }
    return fp8_encode_by(codes, values, count, fp8_fit_scale(largest, best));
}

SIMD_FUNCTION void fp8_decode(float *values, const uint8_t *codes, float scale, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += 2 * LANES) {
        vec two[2];
        vec_load_fp8(two, codes + i);
        foreach (half, 2) {
            uint32_t at = i + half * LANES;
            if (at < count)
                vec_store_up_to(values + at, count - at, two[half] * (scale * FP8_LOAD_DIVISOR));
        }
    }
}

SIMD_FUNCTION void fp8_decode_panel(float *panel, const uint8_t *codes, uint32_t head_size,
                                    const uint8_t *next)
{
    enum {
        ROW_VECTORS = PANEL_KEYS / LANES
    };
    size_t count = (size_t)PANEL_KEYS * head_size;
    const float *scales = (const float *)(codes + 2 * count);
    vec key_scales[ROW_VECTORS];
    foreach (v, ROW_VECTORS)
        key_scales[v] = vec_load(scales + v * LANES) * FP8_LOAD_DIVISOR;
    for (size_t i = 0; i < count; i += 2 * PANEL_KEYS) {
        prefetch((uintptr_t)next + 2 * i);
        vec rows[2 * ROW_VECTORS];
        foreach (v, ROW_VECTORS)
            vec_load_fp8(rows + 2 * v, codes + i + 2 * v * LANES);
        foreach (v, 2 * ROW_VECTORS)
            vec_store(panel + i + v * LANES, rows[v] * key_scales[v % ROW_VECTORS]);
    }
    foreach (line, 2)
        prefetch((uintptr_t)next + 2 * count + line * CACHE_LINE_BYTES);
    for (size_t key = 0, at = count; key < PANEL_KEYS; key++, at += head_size)
        fp8_decode(panel + at, codes + at, scales[PANEL_KEYS + key], head_size);
}
