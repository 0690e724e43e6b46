/* Packs matrices into the layouts of packed.cuh at load, and unpacks them for a GEMM that needs
 * plain rows. */
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/weights/pack.h"
#include "kernels/cuda/weights/packed.cuh"

constexpr int THREADS = 256;

/* A block takes part of one row, and a thread one input. */
static grid grid_over_inputs(uint32_t rows, uint32_t inputs)
{
    return {dim3(rows, blocks_for(inputs, THREADS)), THREADS};
}

static __device__ uint32_t own_input()
{
    return blockIdx.y * THREADS + threadIdx.x;
}

/* Returns the stored matrix's column for this input, or NO_COLUMN. */
static __device__ int32_t column_of(const pack_job &job, uint32_t input)
{
    uint32_t column = job.order ? job.order[input] : input; /* NO_COLUMN is past any count */
    return column < job.columns.count ? static_cast<int32_t>(job.columns.first + column)
                                      : NO_COLUMN;
}

static __device__ uint32_t code_of(const pack_job &job, uint32_t row, int32_t column)
{
    if (column == NO_COLUMN)
        return 0;
    return quantized_code(&job.submatrix, row - job.submatrix_row, column - job.submatrix_column);
}

/* The word of MXFP4 that starts with this input. */
static __device__ uint32_t mxfp4_word(const pack_job &job, uint32_t row, uint32_t first)
{
    uint32_t word = 0;
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t input = first + i / 2 * 8 + i % 2;
        uint32_t code = code_of(job, row, column_of(job, input));
        mxfp4_bits at(input);
        word |= code >> 3 << at.sign | (code & 7) << at.magnitude;
    }
    return word;
}

/* Where several inputs share a byte or a word, the first one's thread writes it. */
static __device__ void code_store(const pack_job &job, uint32_t row, uint32_t channel,
                                  uint32_t input)
{
    const packed &m = job.target;
    uint32_t code = code_of(job, row, column_of(job, input));
    if (m.format == FORMAT_FP8)
        m.codes[fp8_code_at(m, channel, input)] = code;
    else if (m.format == FORMAT_8_BIT)
        m.codes[byte_at(m, channel, input)] = code;
    else if (m.format == FORMAT_4_BIT && input % 16 < 8)
        m.codes[nibbles_at(m, channel, input)] = code | code_of(job, row, column_of(job, input + 8))
                                                            << 4;
    else if (m.format == FORMAT_MXFP4 && input % MXFP4_GROUP < 8 && input % 2 == 0)
        reinterpret_cast<uint32_t *>(m.codes)[mxfp4_word_at(m, channel, input)] =
            mxfp4_word(job, row, input);
}

static __global__ void pack_kernel(const __grid_constant__ pack_job job)
{
    kernel_begin();
    const packed &m = job.target;
    uint32_t input = own_input();
    if (input >= m.inputs)
        return;
    uint32_t row = job.rows.first + blockIdx.x;
    uint32_t channel = channel_of(m, job.first_output + blockIdx.x);
    int32_t column = column_of(job, input);
    code_store(job, row, channel, input);

    /* Padding comes last in a group, so the thread of the group's first input writes the scale. */
    if (column == NO_COLUMN || input % (1U << m.group_shift) != 0)
        return;
    uint32_t group = quantized_group(&job.stored, column);
    float scale = quantized_scale(&job.stored, row, group);
    if (m.format == FORMAT_4_BIT)
        scale = scale_with_zero(scale, quantized_zero(&job.stored, row, group));
    if (m.format == FORMAT_MXFP4)
        reinterpret_cast<uint8_t *>(m.scales)[exponent_at(m, channel, input)] =
            min(__float_as_uint(scale) >> FLOAT_FRACTION_BITS, INFINITE_EXPONENT);
    else
        m.scales[scale_at(m, channel, input >> m.group_shift)] = scale;
}

void pack_launch(const stream *stream, pack_job job)
{
    launch(stream, pack_kernel, grid_over_inputs(job.rows.count, job.target.inputs), job);
}

template <typename T> static __global__ void widen_kernel(const __grid_constant__ pack_job job)
{
    kernel_begin();
    int32_t column = column_of(job, own_input());
    if (column == NO_COLUMN)
        return;
    uint32_t row = job.rows.first + blockIdx.x;
    uint32_t group = quantized_group(&job.stored, column);
    size_t at = size_t{job.first_output + blockIdx.x} * job.target.inputs + own_input();
    reinterpret_cast<T *>(job.target.codes)[at] =
        quantized_decode(&job.stored, code_of(job, row, column), row, group);
}

void widen_launch(const stream *stream, pack_job job)
{
    with_type(stream->dtype, [&](auto type) {
        launch(stream, widen_kernel<decltype(type)>,
               grid_over_inputs(job.rows.count, job.columns.count), job);
    });
}

/* The best of the scales that kernels/fp8.h lets a row try. */
template <typename T> static __device__ float scale_fit(const T *row, uint32_t columns)
{
    float largest = 0;
    for (uint32_t i = threadIdx.x; i < columns; i += THREADS)
        largest = largest_of()(largest, row[i]);
    largest = block_reduce<THREADS>(largest, largest_of());
    uint32_t best = 0;
    double least = INFINITY;
    for (uint32_t fit = 0; fit < FP8_FITS; fit++) {
        float inverse = 1 / fp8_fit_scale(largest, fit);
        uint64_t squared_errors = 0;
        for (uint32_t i = threadIdx.x; i < columns; i += THREADS)
            squared_errors += fp8_squared_error(static_cast<float>(row[i]) * inverse);
        double cost = fp8_fit_cost(block_reduce<THREADS>(squared_errors, sum_of()), fit);
        best = cost < least ? fit : best;
        least = fmin(cost, least);
    }
    return fp8_fit_scale(largest, best);
}

template <typename T>
static __global__ void weights_round_kernel(const T *source, uint32_t columns, uint8_t *codes,
                                            float *scales)
{
    kernel_begin();
    size_t start = size_t{blockIdx.x} * columns;
    float scale = scale_fit(source + start, columns);
    for (uint32_t i = threadIdx.x; i < columns; i += THREADS)
        codes[start + i] = fp8_pair_round(static_cast<float>(source[start + i]) * (1 / scale), 0);
    if (threadIdx.x == 0)
        scales[blockIdx.x] = scale;
}

void weights_round_launch(const stream *stream, const void *source, dtype dtype, float *scales,
                          uint8_t *codes, uint32_t rows, uint32_t columns)
{
    with_type(dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, weights_round_kernel<T>, {rows, THREADS}, static_cast<const T *>(source),
               columns, codes, scales);
    });
}

template <typename T> static __global__ void unpack_kernel(packed m, T *target, uint32_t width)
{
    kernel_begin();
    uint32_t output = blockIdx.y * (THREADS / WARP) + threadIdx.x / WARP;
    uint32_t input = (blockIdx.x * WARP + threadIdx.x % WARP) * PACK;
    __builtin_assume(m.format == FORMAT_FP8 || m.format == FORMAT_4_BIT);
    if (input < width)
        pack_store(target + size_t{output} * width + input, packed_load<T>(m, output, input));
}

void unpack_launch(const stream *stream, packed matrix, void *target, uint32_t width)
{
    dim3 blocks(blocks_for(width, WARP * PACK), matrix.outputs / (THREADS / WARP));
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, unpack_kernel<T>, {blocks, THREADS}, matrix, static_cast<T *>(target),
               width);
    });
}
