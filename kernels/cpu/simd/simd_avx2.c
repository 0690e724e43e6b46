/* The inner loops for AVX2 with FMA and F16C: 16 registers of 8 floats. */
#include "kernels/cpu/simd/simd.h"

#ifdef __x86_64__
#include <immintrin.h>

#define SIMD_TABLE simd_avx2
#define SIMD_TITLE "AVX2"
#define SIMD_TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_HEIGHT 3
#include "kernels/cpu/simd/vector.h"

SIMD_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

SIMD_INLINE vec vec_max(vec a, vec b)
{
    return _mm256_max_ps(a, b);
}

SIMD_INLINE bool vec_any_at_least(vec a, vec b)
{
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)) != 0;
}

SIMD_INLINE vec vec_load_float16(const char *bytes)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)bytes));
}

/* This is one shuffle. Widening and then shifting would take two issue slots from the FMA units. */
SIMD_INLINE vec vec_load_bfloat16(const char *bytes)
{
    const vec_bits to_high_halves = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                     0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)bytes));
    return (vec)_mm256_shuffle_epi8(twice, (__m256i)to_high_halves);
}

SIMD_INLINE vec_bits vec_load_halves(const char *bytes)
{
    return (vec_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i_u *)bytes));
}

/* By way of float16, whose conversion takes subnormals at full speed. */
SIMD_INLINE void vec_load_fp8(vec *two, const uint8_t *codes)
{
    __m256i words = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)codes));
    __m256i halves = _mm256_slli_epi16(words, 7) & _mm256_set1_epi16(~0x4000);
    two[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    two[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

/* Shifting a code's sign into place brings its other three bits along. Each entry of the table has
 * those bits flipped already, so they cancel. */
SIMD_INLINE vec vec_from_fp4(vec_bits codes)
{
    const vec magnitudes = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const vec_bits indices = {0, 1, 2, 3, 4, 5, 6, 7};
    vec table = (vec)((vec_bits)magnitudes ^ indices << 28);
    return (vec)((vec_bits)_mm256_permutevar8x32_ps(table, (__m256i)codes) ^ codes << 28);
}

SIMD_INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    vec ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    vec cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    vec all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

SIMD_INLINE float vec_largest(vec a)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return MAX(half[0], half[1]);
}

#include "kernels/cpu/simd/table.h"
#endif
