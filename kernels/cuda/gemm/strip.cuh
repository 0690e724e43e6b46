/* Turns the codes of a strip into mma's fragments of weights, in registers. Each weight is rounded
 * once to the stream's dtype, so a product has the bits that the unpacked matrix would give. */
#pragma once

#include "kernels/cuda/weights/packed.cuh"

/* Turns the two codes at bits `shift` and `shift` + 16 into two weights of one channel. Putting a
 * code in the fraction bits of BASE gives BASE + code, so one subtraction gives code - zero
 * exactly. */
template <typename T> struct int4_widener {
    static constexpr uint32_t BASE = std::is_same_v<T, __half> ? 0x64006400 : 0x43004300;
    uint32_t scale;
    uint32_t rest;
    uint32_t zero;

    __device__ explicit int4_widener(float both) : zero(zero_of(both) * 0x10001 + BASE)
    {
        split_scale<T> split(both);
        scale = pair_round<T>(split.most, split.most);
        rest = pair_round<T>(split.rest, split.rest);
    }

    __device__ uint32_t operator()(uint32_t word, int shift) const
    {
        uint32_t centered = pair_subtract<T>(bits_merge(word >> shift, 0x000F000F, BASE), zero);
        if constexpr (split_scale<T>::HAS_REST)
            return pair_multiply_add<T>(centered, scale, pair_multiply<T>(centered, rest));
        return pair_multiply<T>(centered, scale);
    }
};

/* Widens two words, which hold 32 inputs. `scales` are those of a lane's two channels. */
template <typename T>
__device__ inline void int4_widen(uint32_t (*fragments)[4], uint2 words, float2 scales)
{
    int4_widener<T> low(scales.x);
    int4_widener<T> high(scales.y);
#pragma unroll
    for (int i = 0; i < 8; i++)
        fragments[i / 4][i % 4] =
            (i % 2 ? high : low)(i / 4 ? words.y : words.x, i % 2 * 8 + i % 4 / 2 * 4);
}

/* In bfloat16, MXFP4's weights come out smaller by 2 to this power, which saves a multiplication
 * for each. sums_restore makes up for it, exactly. */
constexpr int MXFP4_SHRINK = 32;

template <typename T, format FORMAT, int N> __device__ inline void sums_restore(float (&sums)[N][4])
{
    if constexpr (FORMAT == FORMAT_MXFP4 && std::is_same_v<T, __nv_bfloat16>) {
#pragma unroll
        for (int i = 0; i < 4 * N; i++)
            sums[i / 4][i % 4] *= static_cast<float>(uint64_t{1} << MXFP4_SHRINK);
    }
}

/* Widens one word of MXFP4, for one of a lane's two channels. A code's bits, put in a bfloat16's
 * sign and around the end of its exponent, give the code's value divided by 2^126. The code for 0.5
 * becomes a subnormal number. In float16 the divisor is 2^14. Each integer multiplication makes two
 * shifted copies. */
template <typename T>
__device__ inline void mxfp4_widen(uint32_t (*fragments)[4], int side, uint32_t word,
                                   uint32_t exponent)
{
    constexpr uint32_t BFLOAT16_EXPONENT_UNIT = 0x00800080;
    constexpr uint32_t FLOAT16_DIVISOR = 0x74007400;
    static_assert(INFINITE_EXPONENT + 126 - MXFP4_SHRINK == 255);
    const uint32_t placed[4] = {word, word << 3, (word & 0x20072007) * 0x44,
                                (word >> 3 & 0x09C009C0) * 0x11};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint32_t &pair = fragments[i / 2][i % 2 * 2 + side];
        if constexpr (std::is_same_v<T, __half>) {
            float scale = scale_of_exponent(exponent);
            pair = bits_merge(placed[i], 0x80008000, placed[i] << 3 & 0x0E000E00);
            pair = pair_multiply<T>(pair_multiply<T>(pair, FLOAT16_DIVISOR),
                                    pair_round<T>(scale, scale));
        } else {
            pair = pair_multiply<T>(placed[i] & 0x81C081C0,
                                    (exponent + 126 - MXFP4_SHRINK) * BFLOAT16_EXPONENT_UNIT);
        }
    }
}

/* Widens four words of FP8, which hold 32 inputs. */
template <typename T>
__device__ inline void bytes_widen(uint32_t (*fragments)[4], uint4 load, float2 scales)
{
    uint32_t words[4] = {load.x, load.y, load.z, load.w};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float2 values = fp8_pair_value(words[i / 4 * 2 + i % 2] >> (i % 4 / 2 * 16));
        float scale = i % 2 ? scales.y : scales.x;
#if __CUDA_ARCH__ < 890 /* where fp8_pair_value turns a NaN into a number */
        scale = ((words[i / 4 * 2 + i % 2] & 0x7F7F7F7F) + 0x01010101) & 0x80808080 ? NAN : scale;
#endif
        fragments[i / 4][i % 4] = pair_round<T>(values.x * scale, values.y * scale);
    }
}

/* ---- One chunk of one strip ------------------------------------------------------------------ */

constexpr int HALF_CHUNK_INPUTS = CHUNK_INPUTS / 2;
constexpr int GROUP_SCALE_BYTES = STRIP_CHANNELS * sizeof(float);
using half_chunk_fragments = uint32_t[HALF_CHUNK_INPUTS / 16][4];

__host__ __device__ constexpr uint32_t chunk_code_bytes(format format)
{
    return STRIP_CHANNELS * CHUNK_INPUTS / (format == FORMAT_8_BIT ? 1 : 2);
}

/* MXFP4's four groups take as much room as one group of floats. */
__host__ __device__ constexpr uint32_t chunk_scale_bytes(format format, uint32_t group_shift)
{
    bool has_several = format != FORMAT_MXFP4 && group_shift < CHUNK_SHIFT;
    return (has_several ? CHUNK_INPUTS >> group_shift : 1) * GROUP_SCALE_BYTES;
}

/* Where a chunk's scales start among those of its strip. */
__device__ inline uint32_t chunk_scale_offset(format format, uint32_t group_shift, uint32_t chunk)
{
    return (format == FORMAT_MXFP4 ? chunk : chunk * CHUNK_INPUTS >> group_shift) *
           GROUP_SCALE_BYTES;
}

/* Widens one half of a chunk, whose codes and scales have been copied to shared memory. */
template <typename T, format FORMAT>
__device__ inline void half_chunk_widen(half_chunk_fragments &fragments, const void *codes,
                                        const void *scales, uint32_t group_shift, int half)
{
    uint32_t lane = threadIdx.x % WARP;
    const uint4 *loads = static_cast<const uint4 *>(codes) + lane;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int run = 2 * half + i; /* of 32 inputs */
        uint4 load = loads[(FORMAT == FORMAT_8_BIT ? run : half) * WARP];
        uint2 words = i ? uint2{load.z, load.w} : uint2{load.x, load.y};
        if constexpr (FORMAT == FORMAT_MXFP4) {
            uint32_t exponents = static_cast<const uint32_t *>(scales)[lane / 4 * 2 + half];
            mxfp4_widen<T>(fragments + 2 * i, 0, words.x,
                           __byte_perm(exponents, 0, 0x4440 + 2 * i));
            mxfp4_widen<T>(fragments + 2 * i, 1, words.y,
                           __byte_perm(exponents, 0, 0x4441 + 2 * i));
        } else {
            float2 both =
                static_cast<const float2 *>(scales)[(32 * run >> group_shift) * 8 + lane / 4];
            if constexpr (FORMAT == FORMAT_8_BIT)
                bytes_widen<T>(fragments + 2 * i, load, both);
            else
                int4_widen<T>(fragments + 2 * i, words, both);
        }
    }
}

/* Calls `use` with the format as a type. It must not be FORMAT_FP8. */
template <typename Use> void with_strip_format(format format, Use use)
{
    if (format == FORMAT_DTYPE)
        use(std::integral_constant<enum format, FORMAT_DTYPE>());
    else if (format == FORMAT_4_BIT)
        use(std::integral_constant<enum format, FORMAT_4_BIT>());
    else if (format == FORMAT_MXFP4)
        use(std::integral_constant<enum format, FORMAT_MXFP4>());
    else
        use(std::integral_constant<enum format, FORMAT_8_BIT>());
}
