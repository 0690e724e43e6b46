/* The arithmetic of kernels/fp8.h, with the same results, in the GPU's own instructions. */
#pragma once

#include "kernels/cuda/kernel.cuh"
#include "kernels/fp8.h"

/* The larger magnitude. Unlike fmaxf it keeps a NaN, which fp8_scale must see. */
struct largest_of {
    __device__ float operator()(float a, float b) const
    {
        return __uint_as_float(max(__float_as_uint(fabsf(a)), __float_as_uint(fabsf(b))));
    }
};

__device__ inline uint16_t fp8_pair_round(float low, float high)
{
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return fp8_round(low) | fp8_round(high) << 8;
#endif
}

/* What fp8_pair_shift divides by. */
constexpr float FP8_SHIFT_FACTOR = 0x1p8F;

/* Turns the codes in bytes 1 and 3 into two float16, exactly, by moving their bits. A NaN code
 * becomes a number. That hides nothing, because Troupe's own rounding puts any NaN in the scale. */
__device__ inline uint32_t fp8_pair_shift(uint32_t codes)
{
    return (codes & 0x80008000) | (codes & 0x7F007F00) >> 1;
}

__device__ inline float2 fp8_pair_value(uint16_t codes)
{
#if __CUDA_ARCH__ >= 890
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
    return __half22float2(bits_as<__half2>(pair));
#else
    float2 small = __half22float2(bits_as<__half2>(fp8_pair_shift(__byte_perm(codes, 0, 0x1404))));
    return {small.x * FP8_SHIFT_FACTOR, small.y * FP8_SHIFT_FACTOR};
#endif
}
