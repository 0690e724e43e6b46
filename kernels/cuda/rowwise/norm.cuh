/* What the kernels that normalize the residual stream share. A block takes a row. */
#pragma once

#include "kernels/cuda/kernel.cuh"
#include "kernels/cuda/rowwise/rowwise.h"

constexpr int NORM_THREADS = 512;
constexpr int NORM_COLUMNS = NORM_THREADS * PACK; /* that a block takes at once */

/* Leaves out the warps that would have no columns. They would add only zeros. */
inline uint32_t norm_threads(uint32_t width)
{
    return min(blocks_for(width, WARP * PACK) * WARP, NORM_THREADS);
}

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

/* The weights of a thread's first columns, which it may load before pdl_wait. */
struct norm_weights {
    pack<float, PACK> first = {};

    __device__ explicit norm_weights(const rms_norm &n)
    {
        if (n.weight && threadIdx.x * PACK < n.width)
            first = pack_load<PACK>(n.weight + threadIdx.x * PACK);
    }
};

/* Calls store(column, x / sqrt(mean(x * x) + epsilon) * weight) for each of the thread's packs,
 * where x = load(column). */
template <typename Load, typename Store>
__device__ inline void row_normalize(const rms_norm &n, const norm_weights &weights, Load load,
                                     Store store)
{
    float squares = 0;
    auto squares_add = [&](const pack<float, PACK> &x) {
#pragma unroll
        for (int i = 0; i < PACK; i++)
            squares = fmaf(x.at[i], x.at[i], squares);
    };
    uint32_t own = threadIdx.x * PACK;
    pack<float, PACK> first = own < n.width ? load(own) : pack<float, PACK>{};
    squares_add(first);
    for (uint32_t column = own + NORM_COLUMNS; column < n.width; column += NORM_COLUMNS)
        squares_add(load(column));
    float scale = norm_factor(n, block_reduce<NORM_THREADS>(squares, sum_of()));

    auto scaled = [&](pack<float, PACK> x, const pack<float, PACK> &weight) {
#pragma unroll
        for (int i = 0; i < PACK; i++)
            x.at[i] = x.at[i] * scale * weight.at[i];
        return x;
    };
    if (own < n.width)
        store(own, scaled(first, weights.first));
    for (uint32_t column = own + NORM_COLUMNS; column < n.width; column += NORM_COLUMNS)
        store(column, scaled(load(column), pack_load<PACK>(n.weight + column)));
}
