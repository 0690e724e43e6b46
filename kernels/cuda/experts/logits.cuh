/* A thread block computes a tile of the router's logits. Each of eight warps multiplies its own 32
 * inputs out of every 256, and then the warps' sums are added in order. */
#pragma once

#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/kernel.cuh"

constexpr int LOGIT_WARPS = 8;
constexpr int WARP_INPUTS = 4 * PACK;
constexpr int ROUND_INPUTS = LOGIT_WARPS * WARP_INPUTS;
static_assert(WIDTH_MULTIPLE % WARP_INPUTS == 0);

/* EXPERTS consecutive rows of the router's matrix, by ROWS consecutive rows of its input. Either
 * may be in shared memory. */
template <typename T, int EXPERTS, int ROWS> struct logit_tile {
    static constexpr int EXPERT_PACKS = (EXPERTS + 7) / 8;
    static constexpr int EXPERT_FRAGMENTS = (EXPERTS + 15) / 16;
    static constexpr int ROW_FRAGMENTS = (ROWS + 7) / 8;
    using warp_sums = float[ROWS][EXPERTS];

    const router &r;
    const T *weights;
    const T *inputs;
    uint32_t first_expert;
    uint32_t first_row;

    /* Past the end of the tile or of the array, these two repeat the last row. */
    __device__ const T *expert_row(uint32_t i) const
    {
        return weights + min(min(i, EXPERTS - 1), r.routing.experts - 1 - first_expert) * r.width;
    }

    __device__ const T *input_row(uint32_t i) const
    {
        return inputs + min(min(i, ROWS - 1), r.rows - 1 - first_row) * r.width;
    }

    __device__ void portable_multiply(warp_sums &result) const
    {
        for (uint32_t i = threadIdx.x % WARP; i < ROWS * EXPERTS; i += WARP) {
            const T *expert = expert_row(i % EXPERTS);
            const T *input = input_row(i / EXPERTS);
            float sum = 0;
#pragma unroll 1
            for (uint32_t first = threadIdx.x / WARP * WARP_INPUTS; first < r.width;
                 first += ROUND_INPUTS) {
#pragma unroll 8
                for (uint32_t k = first; k < first + WARP_INPUTS; k++)
                    sum = fmaf(expert[k], input[k], sum);
            }
            result[i / EXPERTS][i % EXPERTS] = sum;
        }
    }

    /* A lane's 8 adjacent inputs of each row serve as its fragments for two mma. That permutes the
     * inputs of both operands alike. */
    struct packs {
        uint4 weights[EXPERT_PACKS];
        uint4 inputs[ROW_FRAGMENTS];
    };

    /* Columns past the width load as zeros. */
    __device__ packs packs_load(uint32_t column) const
    {
        uint32_t row = threadIdx.x % WARP / 4;
        auto load = [&](const T *start) {
            return column < r.width ? *reinterpret_cast<const uint4 *>(start + column) : uint4{};
        };
        packs loaded;
#pragma unroll
        for (int i = 0; i < EXPERT_PACKS; i++)
            loaded.weights[i] = load(expert_row(8 * i + row));
#pragma unroll
        for (int i = 0; i < ROW_FRAGMENTS; i++)
            loaded.inputs[i] = load(input_row(8 * i + row));
        return loaded;
    }

    static __device__ void packs_multiply(float (&sums)[EXPERT_FRAGMENTS][ROW_FRAGMENTS][4],
                                          const packs &p)
    {
#pragma unroll
        for (int i = 0; i < EXPERT_FRAGMENTS * ROW_FRAGMENTS; i++) {
            int m = i / ROW_FRAGMENTS;
            int n = i % ROW_FRAGMENTS;
            uint4 low = p.weights[2 * m];
            uint4 high = p.weights[min(2 * m + 1, EXPERT_PACKS - 1)];
            mma<T>(sums[m][n], {low.x, high.x, low.y, high.y}, p.inputs[n].x, p.inputs[n].y);
            mma<T>(sums[m][n], {low.z, high.z, low.w, high.w}, p.inputs[n].z, p.inputs[n].w);
        }
    }

    /* The loads of ROUNDS rounds are in flight at once. */
    template <int ROUNDS> __device__ void mma_multiply(warp_sums &result) const
    {
        uint32_t lane = threadIdx.x % WARP;
        float sums[EXPERT_FRAGMENTS][ROW_FRAGMENTS][4] = {};
        uint32_t column = threadIdx.x / WARP * WARP_INPUTS + lane % 4 * PACK;
        for (uint32_t first = 0; first < r.width; first += ROUNDS * ROUND_INPUTS) {
            packs loaded[ROUNDS];
#pragma unroll
            for (int i = 0; i < ROUNDS; i++)
                loaded[i] = packs_load(first + i * ROUND_INPUTS + column);
#pragma unroll
            for (int i = 0; i < ROUNDS; i++)
                packs_multiply(sums, loaded[i]);
        }
#pragma unroll
        for (int i = 0; i < EXPERT_FRAGMENTS * ROW_FRAGMENTS * 4; i++) {
            int m = i / 4 / ROW_FRAGMENTS;
            int n = i / 4 % ROW_FRAGMENTS;
            uint32_t expert = 16 * m + i % 4 / 2 * 8 + lane / 4;
            uint32_t row = 8 * n + lane % 4 * 2 + i % 2;
            if (expert < EXPERTS && row < ROWS)
                result[row][expert] = sums[m][n][i % 4];
        }
    }

    template <int ROUNDS> __device__ void warp_multiply(warp_sums &result) const
    {
        if constexpr (sizeof(T) == 2) {
            if (r.uses_tensor_cores)
                return mma_multiply<ROUNDS>(result);
        }
        portable_multiply(result);
    }

    /* Stores the logits in the routes. Every thread of the block must call it. */
    template <int ROUNDS> __device__ void compute() const
    {
        __shared__ warp_sums sums[LOGIT_WARPS];
        if (threadIdx.x < LOGIT_WARPS * WARP)
            warp_multiply<ROUNDS>(sums[threadIdx.x / WARP]);
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < ROWS * EXPERTS; i += blockDim.x) {
            float sum = 0;
#pragma unroll
            for (int warp = 0; warp < LOGIT_WARPS; warp++)
                sum += sums[warp][i / EXPERTS][i % EXPERTS];
            uint32_t row = first_row + i / EXPERTS;
            uint32_t expert = first_expert + i % EXPERTS;
            if (row < r.rows && expert < r.routing.experts)
                r.routes.logits[size_t{row} * r.routing.experts + expert] =
                    r.bias ? sum + r.bias[expert] : sum;
        }
    }
};
