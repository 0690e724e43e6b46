/* Where each number of a packed matrix lies. The layouts are what the tensor cores take, so a
 * kernel copies contiguous bytes and rearranges nothing.
 *
 * A channel is an output's index in the packed order, and a strip is a run of channels. That order
 * leaves each thread with outputs that it can store together: neighbours, or in a gated matrix
 * gates and their ups. */
#pragma once

#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/gemm/inputs.h"
#include "kernels/cuda/weights/packed.h"
#include "kernels/quantized.h"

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

constexpr int LANE_INPUTS = 64; /* the inputs that a warp gets from one 16-byte load in each lane */

/* A word is one lane's share of an mma fragment of 16 channels by 16 inputs. A byte holds inputs k
 * and k + 8 of one channel. Inputs k and k + 1 are 16 bits apart, as they are in the fragment. */
__device__ inline size_t nibbles_at(const packed &m, uint32_t channel, uint32_t input)
{
    size_t load = size_t{channel / STRIP_CHANNELS} * (m.inputs / LANE_INPUTS) + input / LANE_INPUTS;
    uint32_t lane = channel % 8 * 4 + input % 8 / 2;
    return (load * WARP + lane) * sizeof(uint4) + input % LANE_INPUTS / 16 * 4 + input % 2 * 2 +
           channel % STRIP_CHANNELS / 8;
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

/* ---- MXFP4: codes [strip][input / 64][lane][4 words], scales [strip][chunk][8][group][2] ----- */

constexpr int CHUNK_MXFP4_GROUPS = CHUNK_INPUTS / MXFP4_GROUP;

/* A word is one lane's share of one group of one channel: inputs k and k + 1 out of every 8. */
__device__ inline size_t mxfp4_word_at(const packed &m, uint32_t channel, uint32_t input)
{
    size_t load = size_t{channel / STRIP_CHANNELS} * (m.inputs / LANE_INPUTS) + input / LANE_INPUTS;
    uint32_t lane = channel % 8 * 4 + input % 8 / 2;
    return (load * WARP + lane) * 4 + input / MXFP4_GROUP % 2 * 2 + channel % STRIP_CHANNELS / 8;
}

/* Where an input's sign and its three other bits lie in its word. These places let mxfp4_widen take
 * the fewest instructions. */
struct mxfp4_bits {
    uint32_t sign;
    uint32_t magnitude;

    __device__ explicit mxfp4_bits(uint32_t input)
        : sign(input % 2 * 16 + (0xEDCF >> input / 8 % 4 * 4 & 15)),
          magnitude(input % 2 * 16 + (0x9036 >> input / 8 % 4 * 4 & 15))
    {
    }
};

__device__ inline size_t exponent_at(const packed &m, uint32_t channel, uint32_t input)
{
    size_t chunk =
        size_t{channel / STRIP_CHANNELS} * (m.inputs / CHUNK_INPUTS) + input / CHUNK_INPUTS;
    return ((chunk * 8 + channel % 8) * CHUNK_MXFP4_GROUPS + input % CHUNK_INPUTS / MXFP4_GROUP) *
               2 +
           channel % STRIP_CHANNELS / 8;
}

constexpr int FLOAT_FRACTION_BITS = 23;

/* A scale above 2^33 is stored as this, and counts as infinite. */
constexpr uint32_t INFINITE_EXPONENT = MXFP4_SCALE_BIAS + 34;

__device__ inline float scale_of_exponent(uint32_t exponent)
{
    return exponent < INFINITE_EXPONENT ? __uint_as_float(exponent << FLOAT_FRACTION_BITS)
                                        : INFINITY;
}

/* ---- 8 bits: codes [strip][input / 32][lane][4 words], scales as in 4 bits ------------------- */

/* A word holds inputs k, k + 1, k + 8 and k + 9 of one channel. Two words are one lane's share of
 * an mma fragment. */
__device__ inline size_t byte_at(const packed &m, uint32_t channel, uint32_t input)
{
    size_t load = size_t{channel / STRIP_CHANNELS} * (m.inputs / 32) + input / 32;
    uint32_t lane = channel % 8 * 4 + input % 8 / 2;
    uint32_t word = input / 16 % 2 * 2 + channel % STRIP_CHANNELS / 8;
    return (load * WARP + lane) * sizeof(uint4) + word * 4 + input / 8 % 2 * 2 + input % 2;
}

/* ---- Any format ------------------------------------------------------------------------------ */

/* A thread has channels c and c + 8 of a strip. This is the output that it has on one side, where
 * `pair` counts the threads' pairs over all strips. */
__device__ inline uint32_t strip_output(const packed &m, uint32_t pair, uint32_t side)
{
    return m.is_gated ? side * (m.outputs / 2) + pair : 2 * pair + side;
}

__device__ inline uint32_t channel_of(const packed &m, uint32_t output)
{
    if (m.format == FORMAT_FP8 && !m.is_gated)
        return output;
    uint32_t run = m.format == FORMAT_FP8 ? THREAD_CHANNELS / 2 : STRIP_CHANNELS / 2;
    uint32_t side = m.is_gated ? output >= m.outputs / 2 : output % 2;
    uint32_t pair = m.is_gated ? output - side * (m.outputs / 2) : output / 2;
    return 2 * (pair & -run) + side * run + (pair & (run - 1));
}

__device__ inline size_t scale_at(const packed &m, uint32_t channel, uint32_t group)
{
    if (m.format == FORMAT_FP8)
        return size_t{group} * m.outputs + channel;
    return (size_t{channel / STRIP_CHANNELS} * packed_group_count(&m) + group) * STRIP_CHANNELS +
           channel % 8 * 2 + channel % STRIP_CHANNELS / 8;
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

template <typename T> __device__ inline float rounded(float value)
{
    return static_cast<float>(static_cast<T>(value));
}

/* One weight of a matrix in strips, rounded to T as gemm/strip.cuh rounds it. */
template <typename T>
__device__ inline float strip_weight(const packed &m, uint32_t channel, uint32_t input)
{
    size_t scale_index = scale_at(m, channel, input >> m.group_shift);
    if (m.format == FORMAT_8_BIT)
        return rounded<T>(fp8_value(m.codes[byte_at(m, channel, input)]) * m.scales[scale_index]);
    const uint32_t *words = reinterpret_cast<const uint32_t *>(m.codes);
    if (m.format == FORMAT_MXFP4) {
        uint32_t word = words[mxfp4_word_at(m, channel, input)];
        mxfp4_bits at(input);
        uint8_t exponent = reinterpret_cast<uint8_t *>(m.scales)[exponent_at(m, channel, input)];
        float value = fp4_value((word >> at.sign & 1) << 3 | (word >> at.magnitude & 7));
        return rounded<T>(value * rounded<T>(scale_of_exponent(exponent)));
    }
    size_t at = nibbles_at(m, channel, input);
    int code = words[at / 4] >> (at % 4 * 8 + input / 8 % 2 * 4) & 15;
    split_scale<T> split(m.scales[scale_index]);
    float centered = code - static_cast<int>(zero_of(m.scales[scale_index]));
    float weight = centered * rounded<T>(split.most);
    return rounded<T>(split.HAS_REST ? weight + rounded<T>(centered * rounded<T>(split.rest))
                                     : weight);
}

/* Loads PACK weights, from an input that is a multiple of PACK. FP8 that keeps its inputs is
 * rounded to T, as in gemm_narrow.cu. */
template <typename T>
__device__ inline pack<float, PACK> packed_load(const packed &m, uint32_t output, uint32_t input)
{
    pack<float, PACK> weights;
    if (m.format == FORMAT_FP8) {
        weights = fp8_pack_weights(fp8_pack_load(m, output, input));
#pragma unroll
        for (int i = 0; i < PACK; i++)
            weights.at[i] = m.keeps_inputs ? rounded<T>(weights.at[i]) : weights.at[i];
        return weights;
    }
    uint32_t channel = channel_of(m, output);
#pragma unroll
    for (int i = 0; i < PACK; i++)
        weights.at[i] = strip_weight<T>(m, channel, input / PACK * PACK + i);
    return weights;
}
