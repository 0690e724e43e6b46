/* The epilogue that stores one sum of a GEMM. */
#pragma once

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/kernel.cuh"

template <typename T>
__device__ inline void gemm_store(const gemm &p, uint32_t row, uint32_t output, float sum)
{
    if (row >= p.rows)
        return;
    size_t at = size_t{row} * p.shape.outputs + output;
    if (p.shape.output == GEMM_STORE_DTYPE)
        static_cast<T *>(p.output)[at] = static_cast<T>(sum);
    else if (p.shape.output == GEMM_STORE_FLOAT)
        static_cast<float *>(p.output)[at] = sum;
    else
        static_cast<float *>(p.output)[at] += sum;
}
