/* The epilogues that store the sums of a GEMM in the stream's dtype. */
#pragma once

#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/rowwise/activation.cuh"
#include "kernels/cuda/weights/packed.cuh"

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

/* The same place in another expert's weight. */
template <typename T>
__device__ inline T *of_expert(T *first, const row_groups &groups, uint32_t expert)
{
    return reinterpret_cast<T *>(reinterpret_cast<uintptr_t>(first) + expert * groups.expert_bytes);
}

/* Stores a warp's sums for one strip, as mma leaves them: sums[n] has rows 8n to 8n + 7. */
template <typename T> struct strip_epilogue {
    const packed_gemm &p;
    row_tile tile;
    uint32_t pair; /* as in strip_output */
    /* Adding -0 changes no number, not even the sign of a zero. */
    float2 bias = {-0.0F, -0.0F};

    __device__ strip_epilogue(const packed_gemm &p, row_tile tile, uint32_t strip)
        : p(p), tile(tile), pair(strip * STRIP_CHANNELS / 2 + threadIdx.x % WARP / 4)
    {
        if (!p.bias || !is_live())
            return;
        const float *biases = of_expert(p.bias, p.groups, tile.expert);
        bias = {biases[strip_output(p.matrix, pair, 0)], biases[strip_output(p.matrix, pair, 1)]};
    }

    __device__ bool is_live() const
    {
        return pair < p.matrix.outputs / 2;
    }

    /* These three give what a thread stores for row i of a fragment. Gates and ups are rounded as
     * if they had been stored. */
    __device__ T activated(activation kind, const float (&sums)[4], int i) const
    {
        pair_of<T> both = bits_as<pair_of<T>>(numbers(sums, i));
        return activation_of(kind, __low2float(both) + bias.x, __high2float(both) + bias.y);
    }

    static __device__ uint32_t numbers(const float (&sums)[4], int i)
    {
        return pair_round<T>(sums[i], sums[i + 2]);
    }

    __device__ float2 floats(const float (&sums)[4], int i) const
    {
        return {sums[i] + bias.x, sums[i + 2] + bias.y};
    }

    /* Calls use(its place in the output, n, i) for each live row. */
    template <typename Element, int N, typename Use> __device__ void each_row(Use use) const
    {
        uint32_t width = p.matrix.outputs / 2;
        uint32_t own_row = threadIdx.x % 4 * 2;
        auto *start =
            static_cast<Element *>(p.gemm.output) + size_t{tile.first_row + own_row} * width + pair;
#pragma unroll
        for (int j = 0; j < 2 * N; j++) {
            int row = j / 2 * 8 + j % 2;
            if (own_row + row < tile.rows)
                use(start + row * width, j / 2, j % 2);
        }
    }

    /* Every load starts before any store, so that the loads overlap. */
    template <int N> __device__ void outputs_add(float (&sums)[N][4]) const
    {
        each_row<float2, N>([&](const float2 *place, int n, int i) {
            sums[n][i] += place->x;
            sums[n][i + 2] += place->y;
        });
    }

    template <int N> __device__ void activations_store(const float (&sums)[N][4]) const
    {
        each_row<T, N>(
            [&](T *place, int n, int i) { *place = activated(p.matrix.activation, sums[n], i); });
    }

    template <int N> __device__ void store(float (&sums)[N][4]) const
    {
        if (!is_live())
            return;
        if (p.gemm.shape.output == GEMM_ADD_TO_FLOAT)
            outputs_add(sums);
        if (p.matrix.is_gated)
            activations_store(sums);
        else if (p.gemm.shape.output == GEMM_STORE_DTYPE)
            each_row<uint32_t, N>(
                [&](uint32_t *place, int n, int i) { *place = numbers(sums[n], i); });
        else
            each_row<float2, N>([&](float2 *place, int n, int i) { *place = floats(sums[n], i); });
    }
};
