/* Where each number of a packed matrix lies. Both layouts are what the tensor cores take, so a
 * kernel copies contiguous bytes and rearranges nothing.
 *
 * A channel is an output's index in the packed order, and a strip is a run of channels. Output i is
 * channel i, unless the matrix is gated. Then short runs of gates alternate with their ups, so that
 * the thread that ends with a gate has its up too. */
#pragma once

#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/gemm/inputs.h"
#include "kernels/cuda/weights/packed.h"

/* ---- FP8: codes [strip][chunk][channel][input], scales [group][channel] ---------------------- */

constexpr int FP8_STRIP_CHANNELS = 32;
constexpr int FP8_STRIP_BYTES = FP8_STRIP_CHANNELS * CHUNK_INPUTS;
constexpr int THREAD_CHANNELS = FP8_STRIP_CHANNELS / 4;

/* The offset of a code among the rows of one chunk. This is wgmma's 128-byte swizzle, which suits
 * ldmatrix too. */
__device__ inline uint32_t swizzled(uint32_t row, uint32_t input)
{
    return row * CHUNK_INPUTS + (input % CHUNK_INPUTS ^ row % 8 * 16);
}

/* A GEMM leaves a thread with two of every eight columns. A strip's channels are permuted so that a
 * thread's columns are eight neighbouring channels, which it stores at once. */
__device__ inline size_t fp8_code_at(const packed &m, uint32_t channel, uint32_t input)
{
    uint32_t column = channel % THREAD_CHANNELS / 2 * 8 +
                      channel % FP8_STRIP_CHANNELS / THREAD_CHANNELS * 2 + channel % 2;
    size_t strip =
        size_t{channel / FP8_STRIP_CHANNELS} * (m.inputs / CHUNK_INPUTS) + input / CHUNK_INPUTS;
    return strip * FP8_STRIP_BYTES + swizzled(column, input);
}

/* Inputs are [chunk][row][CHUNK_INPUTS], with this many rows. */
__host__ __device__ inline uint32_t fp8_padded_rows(const fp8_inputs &inputs)
{
    return blocks_for(inputs.rows, FP8_ROW_MULTIPLE) * FP8_ROW_MULTIPLE;
}

__device__ inline uint8_t *fp8_input_rows(const fp8_inputs &inputs, uint32_t chunk, uint32_t row)
{
    return inputs.codes + (size_t{chunk} * fp8_padded_rows(inputs) + row) * CHUNK_INPUTS;
}

/* ---- 4 bits: codes [strip][input / 64][lane][4 words], scales [strip][group][8][2] ----------- */

constexpr int INT4_STRIP_CHANNELS = 16;
constexpr int LANE_INPUTS = 64; /* the inputs that a warp gets from one 16-byte load in each lane */

/* A word is one lane's share of an mma fragment of 16 channels by 16 inputs. A byte holds inputs k
 * and k + 8 of one channel. Inputs k and k + 1 are 16 bits apart, as they are in the fragment. */
__device__ inline size_t nibbles_at(const packed &m, uint32_t channel, uint32_t input)
{
    size_t load =
        size_t{channel / INT4_STRIP_CHANNELS} * (m.inputs / LANE_INPUTS) + input / LANE_INPUTS;
    uint32_t lane = channel % 8 * 4 + input % 8 / 2;
    return (load * WARP + lane) * sizeof(uint4) + input % LANE_INPUTS / 16 * 4 + input % 2 * 2 +
           channel % INT4_STRIP_CHANNELS / 8;
}

/* The zero point takes the scale's last four bits, which a 16-bit scale does not reach. */
constexpr uint32_t ZERO_BITS = 15;

__device__ inline float scale_with_zero(float scale, uint32_t zero)
{
    return __uint_as_float((__float_as_uint(scale) & ~ZERO_BITS) | zero);
}

/* A scale in type T. bfloat16 is too coarse for a float16 scale, so there the scale is the sum of
 * two numbers, and a weight is still rounded only once. */
template <typename T> struct split_scale {
    static constexpr bool HAS_REST = std::is_same_v<T, __nv_bfloat16>;
    float most;
    float rest = 0;

    __device__ explicit split_scale(float both)
    {
        most = __uint_as_float(__float_as_uint(both) & (HAS_REST ? 0xFFFF0000 : ~ZERO_BITS));
        if (HAS_REST)
            rest = __uint_as_float(__float_as_uint(both) & ~ZERO_BITS) - most;
    }
};

__device__ inline uint32_t zero_of(float both)
{
    return __float_as_uint(both) & ZERO_BITS;
}

/* ---- Either ---------------------------------------------------------------------------------- */

__device__ inline uint32_t channel_of(const packed &m, uint32_t output)
{
    if (!m.is_gated)
        return output;
    uint32_t run = m.format == FORMAT_FP8 ? THREAD_CHANNELS / 2 : INT4_STRIP_CHANNELS / 2;
    bool is_up = output >= m.outputs / 2;
    uint32_t gate = is_up ? output - m.outputs / 2 : output;
    return 2 * (gate & -run) + (is_up ? run : 0) + (gate & (run - 1));
}

__device__ inline size_t scale_at(const packed &m, uint32_t channel, uint32_t group)
{
    if (m.format == FORMAT_FP8)
        return size_t{group} * m.outputs + channel;
    return (size_t{channel / INT4_STRIP_CHANNELS} * packed_group_count(&m) + group) *
               INT4_STRIP_CHANNELS +
           channel % 8 * 2 + channel % INT4_STRIP_CHANNELS / 8;
}

/* PACK codes and their scale. The first input is a multiple of PACK. */
struct fp8_pack {
    pack<uint16_t, PACK / 2> pairs;
    float scale;
};

__device__ inline fp8_pack fp8_pack_load(const packed &m, uint32_t output, uint32_t input)
{
    uint32_t channel = channel_of(m, output);
    return {*reinterpret_cast<pack<uint16_t, PACK / 2> *>(m.codes + fp8_code_at(m, channel, input)),
            m.scales[scale_at(m, channel, input >> m.group_shift)]};
}

__device__ inline pack<float, PACK> fp8_pack_weights(fp8_pack codes)
{
    pack<float, PACK> weights;
#pragma unroll
    for (int i = 0; i < PACK; i += 2) {
        uint16_t pair = codes.pairs.at[i / 2];
#if __CUDA_ARCH__ >= 890
        float2 values = fp8_pair_value(pair);
#else
        float2 values = {fp8_value(pair & 0xFF), fp8_value(pair >> 8)}; /* which keeps a NaN */
#endif
        weights.at[i] = values.x * codes.scale;
        weights.at[i + 1] = values.y * codes.scale;
    }
    return weights;
}

/* Loads PACK weights, from an input that is a multiple of PACK. They are rounded to T as
 * gemm_4_bit.cu rounds them, or for FP8 that keeps its inputs, as gemm_narrow.cu does. */
template <typename T>
__device__ inline pack<float, PACK> packed_load(const packed &m, uint32_t output, uint32_t input)
{
    auto rounded = [](float value) { return static_cast<float>(static_cast<T>(value)); };
    pack<float, PACK> weights;
    if (m.format == FORMAT_FP8) {
        weights = fp8_pack_weights(fp8_pack_load(m, output, input));
#pragma unroll
        for (int i = 0; i < PACK; i++)
            weights.at[i] = m.keeps_inputs ? rounded(weights.at[i]) : weights.at[i];
        return weights;
    }
    uint32_t channel = channel_of(m, output);
    float scale = m.scales[scale_at(m, channel, input >> m.group_shift)];
    int zero = zero_of(scale);
    split_scale<T> split(scale);
    size_t at = nibbles_at(m, channel, input);
#pragma unroll
    for (int i = 0; i < PACK; i++) {
        uint32_t word = reinterpret_cast<const uint32_t *>(m.codes)[at / 4 + i / 2 * 4];
        int code = word >> (i % 2 * 16 + at % 2 * 8 + input / 8 % 2 * 4) & 15;
        float centered = code - zero;
        float weight = centered * rounded(split.most);
        weights.at[i] =
            rounded(split.HAS_REST ? weight + rounded(centered * rounded(split.rest)) : weight);
    }
    return weights;
}
