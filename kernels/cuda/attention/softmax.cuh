/* The arithmetic of an online softmax, in base 2. Every attention kernel uses these functions, so a
 * result is the same whichever kernels computed its parts. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* The maximum of no scores. It is finite, so that keys that are all masked never give inf - inf. */
constexpr float NO_MAX = -1e30F;

/* The factors that rescale a total and a part to their joint maximum. */
struct merge_factors {
    float total;
    float part;
};

__device__ inline merge_factors merge_maxima(float &total_max, float part_max)
{
    float max = fmaxf(total_max, part_max);
    merge_factors factors = {exp2_fast(total_max - max), exp2_fast(part_max - max)};
    total_max = max;
    return factors;
}

__device__ inline float merge(float total, float part, merge_factors factors)
{
    return fmaf(total, factors.total, part * factors.part);
}

/* A head's sink, in base 2. Minus infinity stands for none, and changes no sum. */
__device__ inline float sink_load(const float *sinks, uint32_t head)
{
    return sinks ? sinks[head] * static_cast<float>(M_LOG2E) : -INFINITY;
}

/* A sink adds only to the sum. If that overflows, the result is rightly zero. */
__device__ inline float sink_add(float sum, float max, float sink)
{
    return sum + exp2_fast(sink - max);
}

/* Adding 0 turns -0 into 0: a masked segment may flip the sign of a zero, and nothing else. */
__device__ inline float softmax_finish(float total, float sum)
{
    return fmaf(total, 1 / sum, 0.0F);
}
