/* The accumulators and the epilogue that both FP8 GEMM kernels share.
 *
 * FP8 tensor cores add in fewer bits than a float32 has. So they sum one chunk of inputs at a time,
 * and the chunks are added in float32, first to last. A chunk that has its own scale is multiplied
 * by it first.
 *
 * A warp has 16 rows of some strips. As in an mma fragment, lane 4r + p has rows r and r + 8, which
 * are its sides 0 and 1. Of each strip it has channels 8p to 8p + 7. */
#pragma once

#include "kernels/cuda/gemm/gemm_packed.h"
#include "kernels/cuda/rowwise/activation.cuh"
#include "kernels/cuda/weights/packed.cuh"

constexpr int WARP_ROWS = 16;

template <int STRIPS> struct fp8_sums {
    float at[4 * STRIPS][4] = {};

    __device__ float &of(int side, int strip, int channel)
    {
        return at[4 * strip + channel / 2][2 * side + channel % 2];
    }

    __device__ pack<float, THREAD_CHANNELS> channels(int side, int strip)
    {
        pack<float, THREAD_CHANNELS> values;
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS; i++)
            values.at[i] = of(side, strip, i);
        return values;
    }

    /* Calls visit(side, strip), unrolled. */
    template <typename Visit> static __device__ void each(Visit visit)
    {
#pragma unroll
        for (int i = 0; i < 2 * STRIPS; i++)
            visit(i % 2, i / 2);
    }
};

__device__ inline uint32_t own_channels(uint32_t strip)
{
    return strip * FP8_STRIP_CHANNELS + threadIdx.x % 4 * THREAD_CHANNELS;
}

__host__ __device__ inline bool scales_chunks(const packed &m)
{
    return m.group_shift == CHUNK_SHIFT;
}

/* `scales` points at the chunk's scales for the first of these strips. */
template <int STRIPS>
__device__ inline void chunk_add(fp8_sums<STRIPS> &total, fp8_sums<STRIPS> &chunk, bool is_scaled,
                                 const float *scales)
{
    if (!is_scaled) {
#pragma unroll
        for (int i = 0; i < 16 * STRIPS; i++)
            total.at[i / 4][i % 4] += chunk.at[i / 4][i % 4];
        return;
    }
    total.each([&](int side, int strip) {
        auto scale = pack_load<THREAD_CHANNELS>(scales + own_channels(strip));
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS; i++) {
            float &sum = total.of(side, strip, i);
            sum = fmaf(chunk.of(side, strip, i), scale.at[i], sum);
        }
    });
}

/* Stores neighbouring values in a 16-bit dtype. */
template <int N>
__device__ inline void rounded_store(uint16_t *target, const float (&values)[N], dtype dtype)
{
    pack<uint32_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N; i += 2)
        pairs.at[i / 2] = dtype == DTYPE_FLOAT16
                              ? pair_round<__half>(values[i], values[i + 1])
                              : pair_round<__nv_bfloat16>(values[i], values[i + 1]);
    *reinterpret_cast<decltype(pairs) *>(target) = pairs;
}

/* Scales and stores a warp's sums. A row or strip past the end reads the last one's scales, and
 * stores nothing. */
template <int STRIPS> struct fp8_epilogue {
    static constexpr int GATES = THREAD_CHANNELS / 2;
    fp8_sums<STRIPS> &sums;
    const packed_gemm &p;
    uint32_t first_row;
    uint32_t first_strip;

    __device__ uint32_t row(int side) const
    {
        return first_row + threadIdx.x % WARP / 4 + 8 * side;
    }

    __device__ uint32_t channel(int strip) const
    {
        return own_channels(min(first_strip + strip, p.matrix.outputs / FP8_STRIP_CHANNELS - 1));
    }

    /* Calls visit(side, strip, offset in an ungated output) for the rows and strips that exist. */
    template <typename Visit> __device__ void each_live(Visit visit) const
    {
        sums.each([&](int side, int strip) {
            uint32_t first_channel = own_channels(first_strip + strip);
            if (row(side) < p.inputs.rows && first_channel < p.matrix.outputs)
                visit(side, strip, size_t{row(side)} * p.matrix.outputs + first_channel);
        });
    }

    __device__ void scale()
    {
        float row_scales[2];
#pragma unroll
        for (int side = 0; side < 2; side++)
            row_scales[side] = p.inputs.scales[min(row(side), p.inputs.rows - 1)];
        if (!scales_chunks(p.matrix))
            sums.each([&](int side, int strip) {
                auto scales = pack_load<THREAD_CHANNELS>(p.matrix.scales + channel(strip));
#pragma unroll
                for (int i = 0; i < THREAD_CHANNELS; i++)
                    sums.of(side, strip, i) *= scales.at[i];
            });
#pragma unroll
        for (int i = 0; i < 16 * STRIPS; i++)
            sums.at[i / 4][i % 4] *= row_scales[i % 4 / 2];
    }

    /* All loads come before the first store, or else each load would wait for the store before
     * it. */
    __device__ void store_floats()
    {
        float *output = static_cast<float *>(p.gemm.output);
        if (p.gemm.shape.output == GEMM_ADD_TO_FLOAT) {
            pack<float, THREAD_CHANNELS> old[2][STRIPS] = {};
            each_live([&](int side, int strip, size_t at) {
                old[side][strip] = pack_load<THREAD_CHANNELS>(output + at);
            });
            sums.each([&](int side, int strip) {
#pragma unroll
                for (int i = 0; i < THREAD_CHANNELS; i++)
                    sums.of(side, strip, i) += old[side][strip].at[i];
            });
        }
        each_live([&](int side, int strip, size_t at) {
            pack_store(output + at, sums.channels(side, strip));
        });
    }

    __device__ void store_activation(dtype dtype)
    {
        if (p.bias)
            sums.each([&](int side, int strip) {
                const float *bias = p.bias + channel(strip) / 2;
#pragma unroll
                for (int i = 0; i < THREAD_CHANNELS; i++)
                    sums.of(side, strip, i) += bias[i / GATES * (p.matrix.outputs / 2) + i % GATES];
            });
        each_live([&](int side, int strip, size_t at) {
            float values[GATES];
#pragma unroll
            for (int i = 0; i < GATES; i++)
                values[i] = activation_of(p.matrix.activation, sums.of(side, strip, i),
                                          sums.of(side, strip, GATES + i));
            rounded_store(static_cast<uint16_t *>(p.gemm.output) + at / 2, values, dtype);
        });
    }

    __device__ void run(dtype dtype)
    {
        scale();
        if (p.gemm.shape.output != GEMM_STORE_DTYPE)
            store_floats();
        else if (p.matrix.is_gated)
            store_activation(dtype);
        else
            each_live([&](int side, int strip, size_t at) {
                rounded_store(static_cast<uint16_t *>(p.gemm.output) + at,
                              sums.channels(side, strip).at, dtype);
            });
    }
};
