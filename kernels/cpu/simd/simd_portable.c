/* The inner loops for any processor, in generic vectors of 4 floats. */
#include "kernels/cpu/simd/simd.h"

#ifdef __aarch64__
#include <arm_neon.h>
#define TILE_HEIGHT 4
#else
#define TILE_HEIGHT 2
#endif

#define SIMD_TABLE simd_portable
#define SIMD_TITLE "portable"
#define SIMD_TARGET
#define LANES 4
#include "kernels/cpu/simd/vector.h"

SIMD_INLINE vec vec_fma(vec a, vec b, vec c)
{
#ifdef __aarch64__
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

SIMD_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(a > b, a, b);
}

SIMD_INLINE bool vec_any_at_least(vec a, vec b)
{
    vec_mask mask = a >= b;
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

SIMD_INLINE vec_bits vec_load_halves(const char *bytes)
{
    uint16_t halves __attribute__((vector_size(LANES * sizeof(uint16_t))));
    memcpy(&halves, bytes, sizeof halves);
    return __builtin_convertvector(halves, vec_bits);
}

/* Subnormals are converted as integers, since arithmetic on them is slow on many processors. */
SIMD_INLINE vec vec_load_float16(const char *bytes)
{
    vec_bits halves = vec_load_halves(bytes);
    vec_mask magnitude = (vec_mask)(halves & 0x7FFF);
    vec_mask normal = (magnitude << 13) + ((127 - 15) << 23);
    normal |= (magnitude >= 0x7C00) & 0x7F800000;
    vec subnormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    vec value = vec_select(magnitude < 0x400, subnormal, (vec)normal);
    return (vec)((vec_bits)value | (halves & 0x8000) << 16);
}

SIMD_INLINE vec vec_load_bfloat16(const char *bytes)
{
    return (vec)(vec_load_halves(bytes) << 16);
}

/* Read as if it were normal, a subnormal is half its value plus half the smallest normal. */
SIMD_INLINE void vec_load_fp8(vec *two, const uint8_t *codes)
{
    typedef uint8_t bytes __attribute__((vector_size(sizeof(vec))));
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
    uint64_t eight __attribute__((vector_size(sizeof(vec)))) = {0};
    memcpy(&eight, codes, 2 * LANES);
    halves twice = (halves)__builtin_shufflevector((bytes)eight, (bytes)eight, 0, 0, 1, 1, 2, 2, 3,
                                                   3, 4, 4, 5, 5, 6, 6, 7, 7);
    vec_bits repeated[] = {
        (vec_bits)__builtin_shufflevector(twice, twice, 0, 0, 1, 1, 2, 2, 3, 3),
        (vec_bits)__builtin_shufflevector(twice, twice, 4, 4, 5, 5, 6, 6, 7, 7),
    };
    foreach (i, 2) {
        vec normal = (vec)((repeated[i] >> 4 & 0x7F00000) | (127 - 15) << 23);
        vec magnitude = vec_select(normal < 0x1p-14F, normal + normal - 0x1p-14F, normal);
        two[i] = (vec)((vec_bits)magnitude | (repeated[i] & 0x80000000));
    }
}

SIMD_INLINE float lanes_add(vec a)
{
    return (a[0] + a[2]) + (a[1] + a[3]);
}

/* Read as if every code were normal, the magnitudes are 0.5, 0.75, 1, 1.5, 2, 3, 4 and 6. Only the
 * first two are then wrong. */
SIMD_INLINE vec vec_from_fp4(vec_bits codes)
{
    vec normal = (vec)(((codes & 7) << 22) + (126U << 23));
    vec magnitude = vec_select(normal < 1, normal + normal - 1, normal);
    return (vec)((vec_bits)magnitude | (codes & 8) << 28);
}

SIMD_INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    return (quad){lanes_add(a), lanes_add(b), lanes_add(c), lanes_add(d)};
}

SIMD_INLINE float vec_largest(vec a)
{
    float low = MAX(a[0], a[1]);
    float high = MAX(a[2], a[3]);
    return MAX(low, high);
}

#include "kernels/cpu/simd/table.h"
