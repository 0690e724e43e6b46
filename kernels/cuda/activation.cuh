/* The MLP's activation, for the kernel that does nothing else and the product that ends with it. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* silu(gate) * up */
__device__ inline float activation_of(float gate, float up)
{
    return up * __fdividef(gate, 1 + exp_fast(-gate));
}
