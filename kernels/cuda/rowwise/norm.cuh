/* What the two kernels that normalize the residual stream share. A block takes a row. */
#pragma once

#include "kernels/cuda/kernel.cuh"
#include "kernels/cuda/rowwise/rowwise.h"

/* Call this in place of kernel_begin. Returns the block's row. */
__device__ inline const float *norm_begin(const rms_norm &n)
{
    pdl_launch_dependents();
    if (blockIdx.x == 0 && threadIdx.x == 0)
        prefetch_start(n.weight, n.width * sizeof(float));
    pdl_wait();
    size_t row = n.samples ? n.samples[blockIdx.x].row : blockIdx.x;
    return n.input + row * n.width;
}

/* A sum of squares that overflows would scale the row to zeros and hide the fault, so it gives
 * NaN. */
__device__ inline float norm_factor(const rms_norm &n, float squares)
{
    return isfinite(squares) ? n.scale / sqrtf(squares / n.size + n.epsilon) : NAN;
}
