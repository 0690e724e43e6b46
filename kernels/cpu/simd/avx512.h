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

SIMD_INLINE vec_bits vec_load_halves(const char *bytes)
{
    return (vec_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)bytes));
}

SIMD_INLINE vec vec_load_bfloat16(const char *bytes)
{
    return (vec)(vec_load_halves(bytes) << 16);
}

/* By way of float16, whose conversion takes subnormals at full speed. */
SIMD_INLINE void vec_load_fp8(vec *two, const uint8_t *codes)
{
    __m512i words = _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)codes));
    __m512i halves = _mm512_slli_epi16(words, 7) & _mm512_set1_epi16(~0x4000);
    two[0] = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
    two[1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

SIMD_INLINE vec vec_from_fp4(vec_bits codes)
{
    const vec values = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return _mm512_permutexvar_ps((__m512i)codes, values);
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
