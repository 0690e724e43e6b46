/* The MLP's activation, for its own kernel and for the GEMM epilogues that fuse it. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* silu(gate) * up */
__device__ inline float activation_of(float gate, float up)
{
    return up * __fdividef(gate, 1 + exp_fast(-gate));
}

/* The same from a GEMM's sums, which are rounded as if they had been stored. The bias, which may be
 * NULL, has `width` gates and then their ups. */
template <typename T>
__device__ inline float activation_of_sums(float gate, float up, const float *bias, uint32_t output,
                                           uint32_t width)
{
    gate = static_cast<T>(gate);
    up = static_cast<T>(up);
    if (bias) {
        gate += bias[output];
        up += bias[width + output];
    }
    return activation_of(gate, up);
}
