/* Prepares a step's rows for a packed matrix: reorders their columns, or rounds them to FP8. */
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/rowwise/norm.cuh"
#include "kernels/cuda/weights/packed.cuh"

constexpr int THREADS = 512;

template <typename T> static __global__ void reorder_kernel(reordering r)
{
    uint32_t input = blockIdx.y * THREADS + threadIdx.x;
    pdl_launch_dependents();
    int32_t column = input < r.target_width ? r.order[input] : NO_COLUMN;
    pdl_wait();
    const T *source = static_cast<const T *>(r.source) + size_t{blockIdx.x} * r.source_width;
    T *target = static_cast<T *>(r.target) + size_t{blockIdx.x} * r.target_width;
    if (input < r.target_width)
        target[input] = column == NO_COLUMN ? T(0) : source[column];
}

void reorder_launch(const stream *stream, reordering reordering, uint32_t rows)
{
    launch(stream,
           stream->dtype == DTYPE_FLOAT32 ? reorder_kernel<uint32_t> : reorder_kernel<uint16_t>,
           {dim3(rows, blocks_for(reordering.target_width, THREADS)), THREADS}, reordering);
}

static __device__ float pack_largest(float largest, const pack<float, PACK> &x)
{
#pragma unroll
    for (int i = 0; i < PACK; i++)
        largest = largest_of()(largest, x.at[i]);
    return largest;
}

/* Writes this block's row, of which `load` gives the first `width` inputs. */
template <typename Load>
static __device__ void row_round(const fp8_inputs &target, uint32_t width, float scale, Load load)
{
    float inverse = 1 / scale;
    for (uint32_t input = threadIdx.x * PACK; input < target.width; input += THREADS * PACK) {
        pack<float, PACK> x = input < width ? load(input) : pack<float, PACK>{};
        pack<uint16_t, PACK / 2> pairs;
#pragma unroll
        for (int i = 0; i < PACK / 2; i++)
            pairs.at[i] = fp8_pair_round(x.at[2 * i] * inverse, x.at[2 * i + 1] * inverse);
        uint8_t *rows = fp8_input_rows(target, input / CHUNK_INPUTS, 0);
        *reinterpret_cast<decltype(pairs) *>(rows + swizzled(blockIdx.x, input)) = pairs;
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    inputs_round_kernel(const T *source, uint32_t width, fp8_inputs target)
{
    constexpr int LOADS_AT_ONCE = 5;
    kernel_begin();
    const T *row = source + size_t{blockIdx.x} * width;
    auto load = [&](uint32_t input) { return pack_load<PACK>(row + input); };
    float largest = 0;
    for (uint32_t first = 0; first < width; first += LOADS_AT_ONCE * THREADS * PACK) {
#pragma unroll
        for (int i = 0; i < LOADS_AT_ONCE; i++) {
            uint32_t input = first + (i * THREADS + threadIdx.x) * PACK;
            largest = pack_largest(largest, load(min(input, width - PACK)));
        }
    }
    float scale = fp8_scale(block_reduce<THREADS>(largest, largest_of()));
    row_round(target, width, scale, load);
    if (threadIdx.x == 0)
        target.scales[blockIdx.x] = scale;
}

void inputs_round_launch(const stream *stream, const void *source, uint32_t width,
                         fp8_inputs target)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, inputs_round_kernel<T>, {target.rows, THREADS},
               static_cast<const T *>(source), width, target);
    });
}

/* The norm's factor is one number for the row, so it goes into the row's scale and not into its
 * codes. */
static __global__ void __launch_bounds__(THREADS) norm_round_kernel(rms_norm n, fp8_inputs target)
{
    const float *row = norm_begin(n);
    float squares = 0;
    auto load = [&](uint32_t input) {
        pack<float, PACK> x = pack_load<PACK>(row + input);
        pack<float, PACK> weight = pack_load<PACK>(n.weight + input);
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            squares = fmaf(x.at[i], x.at[i], squares);
            x.at[i] *= weight.at[i];
        }
        return x;
    };
    float largest = 0;
    for (uint32_t input = threadIdx.x * PACK; input < n.width; input += THREADS * PACK)
        largest = pack_largest(largest, load(input));
    float scale = fp8_scale(block_reduce<THREADS>(largest, largest_of()));
    float factor = norm_factor(n, block_reduce<THREADS>(squares, sum_of()));
    row_round(target, n.width, scale, load);
    if (threadIdx.x == 0)
        target.scales[blockIdx.x] = scale * factor;
}

void norm_round_launch(const stream *stream, rms_norm norm, fp8_inputs target)
{
    launch(stream, norm_round_kernel, {target.rows, THREADS}, norm, target);
}
