/* Data that exposes the order of a GEMM's sums. Rounding to 16 bits hides most changes of order, so
 * here the second half of every sum cancels the first, and leaves only its rounding errors. */
#include "kernels/cuda/gemm/probe.h"
#include "kernels/cuda/kernel.cuh"
#include "kernels/draw.h"

constexpr int THREADS = 256;
constexpr float OPERAND_SCALE = 16; /* keeps those errors within float16's range */
constexpr float OUTPUT_SCALE = 0x1p-8F;

struct pattern {
    uint64_t seed;
    uint32_t width;
    uint32_t period_rows;
    float scale;
    float second_half_sign;
};

template <typename T> static __global__ void pattern_kernel(T *target, pattern p)
{
    kernel_begin();
    uint32_t half = p.width / 2;
    T *row = target + size_t{blockIdx.x} * p.width;
    for (uint32_t column = threadIdx.x; column < half; column += THREADS) {
        float uniform = draw_signed(p.seed, uint64_t{blockIdx.x % p.period_rows} * half + column);
        /* Cubing spreads the exponents, so that even a short sum has to round. */
        float value = uniform * uniform * uniform * p.scale;
        row[column] = static_cast<T>(value);
        row[half + column] = static_cast<T>(value * p.second_half_sign);
    }
}

static void pattern_launch(const stream *stream, dtype dtype, void *target, uint32_t rows,
                           pattern pattern)
{
    with_type(dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, pattern_kernel<T>, {rows, THREADS}, static_cast<T *>(target), pattern);
    });
}

static dtype output_dtype(const stream *stream, gemm gemm)
{
    return gemm.shape.output == GEMM_STORE_DTYPE ? stream->dtype : DTYPE_FLOAT32;
}

void probe_fill_operands(const stream *stream, gemm_shape shape, void *matrix, void *input,
                         uint32_t rows)
{
    pattern_launch(stream, stream->dtype, matrix, shape.outputs,
                   {1, shape.inputs, shape.outputs, OPERAND_SCALE, 1});
    pattern_launch(stream, stream->dtype, input, rows,
                   {2, shape.inputs, PROBE_ROWS, OPERAND_SCALE, -1});
}

void probe_fill_output(const stream *stream, gemm gemm)
{
    pattern_launch(stream, output_dtype(stream, gemm), gemm.output, gemm.rows,
                   {3, gemm.shape.outputs, PROBE_ROWS, OUTPUT_SCALE, 1});
}

static __global__ void compare_kernel(const uint32_t *actual, const uint32_t *expected,
                                      uint32_t words, uint32_t *differs)
{
    kernel_begin();
    actual += size_t{blockIdx.x} * words;
    expected += size_t{blockIdx.x % PROBE_ROWS} * words;
    uint32_t difference = 0;
    for (uint32_t i = threadIdx.x; i < words; i += THREADS)
        difference |= actual[i] ^ expected[i];
    if (difference)
        atomicOr(differs, 1U);
}

void probe_compare(const stream *stream, gemm gemm, const void *expected, uint32_t *differs)
{
    uint32_t words =
        gemm.shape.outputs * dtype_bytes(output_dtype(stream, gemm)) / sizeof(uint32_t);
    launch(stream, compare_kernel, {gemm.rows, THREADS}, static_cast<const uint32_t *>(gemm.output),
           static_cast<const uint32_t *>(expected), words, differs);
}
