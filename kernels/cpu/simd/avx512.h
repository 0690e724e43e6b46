/* The primitives for AVX-512, which has 32 registers of 16 floats. */
#pragma once

#include <immintrin.h>

#define LANES 16
#define TILE_HEIGHT 6
#include "kernels/cpu/simd/vector.h"

SIMD_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

SIMD_INLINE vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

SIMD_INLINE bool vec_any_at_least(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ) != 0;
}

SIMD_INLINE vec vec_load_float16(const char *bytes)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)bytes));
}

SIMD_INLINE vec vec_load_bfloat16(const char *bytes)
{
    return (vec)_mm512_slli_epi32(
        _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)bytes)), 16);
}

SIMD_INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    vec ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    vec cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    vec all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}

SIMD_INLINE float vec_largest(vec a)
{
    return _mm512_reduce_max_ps(a);
}
