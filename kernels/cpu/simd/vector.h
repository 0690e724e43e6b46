/* The vector type, and the operations on it that read the same on every instruction set.
 * The including file sets LANES, TILE_HEIGHT and SIMD_TARGET, and then defines the primitives. */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cpu/simd/simd.h"
#include "runtime/integer.h"

#define SIMD_FUNCTION static SIMD_TARGET
#define SIMD_INLINE static inline __attribute__((always_inline)) SIMD_TARGET

/* A tile is TILE_HEIGHT by TILE_WIDTH sums, as many as fit in registers. They stay there only if
 * every loop over them is unrolled, so those are written with `foreach` and a constant count. */
#define TILE_WIDTH 4
#define foreach(index, count) \
    _Pragma("GCC unroll 32") for (uint32_t index = 0; (index) < (count); (index)++)

/* Calls function(h, ...) with h a constant equal to `height`, which is 1 to `most`. */
#define TILE_CASE(constant, most, height, function, ...) \
    if ((constant) <= (most) && (height) == (constant))  \
    function(MIN(constant, TILE_HEIGHT), __VA_ARGS__)
#define TILE_CALL_UP_TO(...)       \
    do {                           \
        TILE_CASE(1, __VA_ARGS__); \
        TILE_CASE(2, __VA_ARGS__); \
        TILE_CASE(3, __VA_ARGS__); \
        TILE_CASE(4, __VA_ARGS__); \
        TILE_CASE(5, __VA_ARGS__); \
        TILE_CASE(6, __VA_ARGS__); \
    } while (0)
#define TILE_CALL(...) TILE_CALL_UP_TO(TILE_HEIGHT, __VA_ARGS__)

enum {
    PREFETCH_DISTANCE_BYTES = 4096, /* about what a core reads in one memory latency */
    PREFETCH_PAGES_DISTANCE_BYTES = 8 * PAGE_BYTES,
};

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t vec_mask __attribute__((vector_size(sizeof(vec))));
typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));
typedef float quad __attribute__((vector_size(4 * sizeof(float))));
typedef vec vec_unaligned __attribute__((aligned(1), may_alias));
typedef quad quad_unaligned __attribute__((aligned(1), may_alias));

/* The primitives. */
SIMD_INLINE vec vec_fma(vec a, vec b, vec c);
SIMD_INLINE vec vec_max(vec a, vec b);
SIMD_INLINE bool vec_any_at_least(vec a, vec b);
SIMD_INLINE vec vec_load_float16(const char *bytes);
SIMD_INLINE vec vec_load_bfloat16(const char *bytes);
/* Each lane is 16 bits of `bytes`. */
SIMD_INLINE vec_bits vec_load_halves(const char *bytes);
/* Loads two vectors of FP8 values, divided by FP8_LOAD_DIVISOR. A NaN code reads as 480. */
SIMD_INLINE void vec_load_fp8(vec *two, const uint8_t *codes);
/* The FP4 value of the lowest four bits of each lane. */
SIMD_INLINE vec vec_from_fp4(vec_bits codes);
/* The sum of each vector's lanes. All four are summed in the same order. */
SIMD_INLINE quad vec_sum_each(vec a, vec b, vec c, vec d);
SIMD_INLINE float vec_largest(vec a);

/* A set that defines SIMD_HAS_PAIRS can also hold two bfloat16 neighbours in each lane. */
#ifdef SIMD_HAS_PAIRS
SIMD_INLINE vec vec_round_to_pairs(vec first, vec second);
/* c plus the dot product of each lane's pairs. */
SIMD_INLINE vec vec_dot_pairs(vec a, vec b, vec c);
#define vec_multiply_add(in_pairs, ...) \
    ((in_pairs) ? vec_dot_pairs(__VA_ARGS__) : vec_fma(__VA_ARGS__))
#define SIMD_LANE_PRODUCTS 2
#else
#define SIMD_LANE_PRODUCTS 1
#define vec_multiply_add(in_pairs, ...) ((void)(in_pairs), vec_fma(__VA_ARGS__))
#endif

/* The next tile's height when `left` rows remain. A short last tile would run slowly, so the last
 * two share their rows. */
SIMD_INLINE uint32_t tile_height(uint32_t left)
{
    if (left <= TILE_HEIGHT)
        return left;
    return left < 2 * TILE_HEIGHT ? (left + 1) / 2 : TILE_HEIGHT;
}

/* The address may lie outside every object, so it is not a pointer. */
SIMD_INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* Starts the walks of the page tables that reading `size` bytes will need. Each takes several trips
 * to memory, more so in a virtual machine, and would otherwise hold up all of its page's lines. */
SIMD_INLINE void prefetch_pages(uintptr_t address, size_t size)
{
    for (size_t offset = 0; offset < size; offset += PAGE_BYTES)
        prefetch(address + offset);
}

SIMD_INLINE vec vec_splat(float value)
{
    return value - (vec){0};
}

SIMD_INLINE vec vec_load(const void *values)
{
    return *(const vec_unaligned *)values;
}

SIMD_INLINE void vec_store(float *values, vec vector)
{
    *(vec_unaligned *)values = vector;
}

/* Reads at most `count` values; the other lanes get `fill`. */
SIMD_INLINE vec vec_load_up_to(const float *values, uint32_t count, float fill)
{
    if (__builtin_expect(count >= LANES, 1))
        return vec_load(values);
    vec vector = vec_splat(fill);
    memcpy(&vector, values, count * sizeof *values);
    return vector;
}

SIMD_INLINE void vec_store_up_to(float *values, uint32_t count, vec vector)
{
    if (__builtin_expect(count >= LANES, 1)) {
        vec_store(values, vector);
        return;
    }
    vec copy = vector;
    memcpy(values, &copy, count * sizeof *values);
}

SIMD_INLINE vec vec_load_weights(const char *bytes, enum dtype dtype)
{
    if (dtype == DTYPE_FLOAT32)
        return vec_load(bytes);
    return dtype == DTYPE_FLOAT16 ? vec_load_float16(bytes) : vec_load_bfloat16(bytes);
}

/* Reads at most `count` weights; the other lanes get 0. */
SIMD_INLINE vec vec_load_weights_up_to(const char *bytes, enum dtype dtype, uint32_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return vec_load_weights(bytes, dtype);
    char padded[sizeof(vec)] = {0};
    memcpy(padded, bytes, count * dtype_bytes(dtype));
    return vec_load_weights(padded, dtype);
}

SIMD_INLINE vec vec_select(vec_mask mask, vec if_set, vec if_clear)
{
    return (vec)((mask & (vec_mask)if_set) | (~mask & (vec_mask)if_clear));
}

SIMD_INLINE float vec_sum(vec a)
{
    return vec_sum_each(a, a, a, a)[0];
}

/* exp(x) for x <= 0, to about one unit in the last place. NaN stays NaN, and results that would be
 * subnormal are 0. With x = n ln 2 + r, it is 2^n times the Taylor series of r. */
SIMD_INLINE vec vec_exp(vec x)
{
    const vec rounder = vec_splat(0x1.8p23F + 127); /* leaves n + 127 in the low bits */
    vec shifted = vec_fma(x, vec_splat((float)M_LOG2E), rounder);
    vec n = shifted - rounder;
    vec r = vec_fma(n, vec_splat(-0x1.62e4p-1F), x); /* ln 2 in two parts, the first one short */
    r = vec_fma(n, vec_splat(-0x1.7f7d1cp-20F), r);

    vec series = vec_splat(1.0F / 5040);
    series = vec_fma(series, r, vec_splat(1.0F / 720));
    series = vec_fma(series, r, vec_splat(1.0F / 120));
    series = vec_fma(series, r, vec_splat(1.0F / 24));
    series = vec_fma(series, r, vec_splat(1.0F / 6));
    series = vec_fma(series, r, vec_splat(0.5F));
    series = vec_fma(series, r, vec_splat(1));
    series = vec_fma(series, r, vec_splat(1));
    return vec_select(x < -87.0F, (vec){0}, series * (vec)((vec_bits)shifted << 23));
}

/* cap * tanh(value / cap). NaN stays NaN. Near 0, where 1 - exp(-2x) would lose its digits, tanh is
 * its Taylor series. */
SIMD_INLINE vec vec_soft_cap(vec value, float cap)
{
    vec x = value / cap;
    vec square = x * x;
    vec series = vec_splat(62.0F / 2835);
    series = vec_fma(series, square, vec_splat(-17.0F / 315));
    series = vec_fma(series, square, vec_splat(2.0F / 15));
    series = vec_fma(series, square, vec_splat(-1.0F / 3));
    series = vec_fma(series, square, vec_splat(1));

    vec_mask is_negative = x < 0.0F;
    vec small = vec_exp(vec_select(is_negative, x, -x) * 2.0F);
    vec far = (1.0F - small) / (1.0F + small) * cap;
    return vec_select(square < 0.0625F, value * series, vec_select(is_negative, -far, far));
}
