/* Kernels that treat each row alone: embedding, norm, gather, activation, bias and soft cap. */
#include "kernels/cuda/rowwise/activation.cuh"
#include "kernels/cuda/rowwise/norm.cuh"

constexpr int THREADS = 256;

/* One thread for each pack of each row. */
static grid grid_over_packs(uint32_t rows, uint32_t width)
{
    return {dim3(rows, blocks_for(width, THREADS * PACK)), THREADS};
}

static __device__ uint32_t pack_column()
{
    return (blockIdx.y * THREADS + threadIdx.x) * PACK;
}

template <typename T> static __global__ void embedding_kernel(embedding e)
{
    kernel_begin();
    uint32_t column = pack_column();
    if (column >= e.width)
        return;
    step_row row = e.rows[blockIdx.x];
    uint32_t token = row.token == PLAN_TOKEN_FROM_SLOT ? e.last_tokens[row.slot] : row.token;
    size_t table_row = token - e.tokens.first;
    pack<float, PACK> values = {};
    if (table_row < e.tokens.count)
        values = pack_load<PACK>(static_cast<const T *>(e.table) + table_row * e.width + column);
#pragma unroll
    for (int i = 0; i < PACK; i++)
        values.at[i] *= e.scale;
    pack_store(e.output + size_t{blockIdx.x} * e.width + column, values);
}

void embedding_launch(const stream *stream, embedding embedding, uint32_t rows)
{
    with_type(stream->dtype, [&](auto type) {
        launch(stream, embedding_kernel<decltype(type)>, grid_over_packs(rows, embedding.width),
               embedding);
    });
}

/* With this few registers, three blocks share an SM. */
template <typename T> static __global__ void __maxnreg__(40) norm_kernel(rms_norm n)
{
    norm_weights weights(n);
    const float *input = norm_begin(n);
    T *output = static_cast<T *>(n.output) + size_t{blockIdx.x} * n.width;
    row_normalize(
        n, weights, [&](uint32_t column) { return pack_load<PACK>(input + column); },
        [&](uint32_t column, pack<float, PACK> x) { pack_store(output + column, x); });
}

void norm_launch(const stream *stream, rms_norm norm, uint32_t rows)
{
    with_type(stream->dtype, [&](auto type) {
        launch(stream, norm_kernel<decltype(type)>, {rows, norm_threads(norm.width)}, norm);
    });
}

static __global__ void gather_kernel(gather g)
{
    kernel_begin();
    size_t packs = g.row_bytes / sizeof(uint4);
    const uint4 *source = static_cast<const uint4 *>(g.source) + g.samples[blockIdx.x].row * packs;
    uint4 *target = static_cast<uint4 *>(g.target) + blockIdx.x * packs;
    for (uint32_t i = threadIdx.x; i < packs; i += THREADS)
        target[i] = source[i];
}

void gather_launch(const stream *stream, gather gather, uint32_t count)
{
    launch(stream, gather_kernel, {count, THREADS}, gather);
}

template <typename T> static __global__ void activation_kernel(gating a)
{
    kernel_begin();
    uint32_t column = pack_column();
    if (column >= a.width)
        return;
    size_t start = size_t{blockIdx.x} * a.width;
    const T *input = static_cast<const T *>(a.gate_up) + 2 * start;
    pack<float, PACK> gate = pack_load_biased<PACK>(input, a.bias, column);
    pack<float, PACK> up = pack_load_biased<PACK>(input, a.bias, a.width + column);
#pragma unroll
    for (int i = 0; i < PACK; i++)
        up.at[i] = activation_of(a.activation, gate.at[i], up.at[i]);
    pack_store(static_cast<T *>(a.output) + start + column, up);
}

void activation_launch(const stream *stream, gating gating, uint32_t rows)
{
    with_type(stream->dtype, [&](auto type) {
        launch(stream, activation_kernel<decltype(type)>, grid_over_packs(rows, gating.width),
               gating);
    });
}

static __global__ void bias_kernel(float *output, const float *bias, uint32_t width)
{
    kernel_begin();
    uint32_t column = pack_column();
    float *row = output + size_t{blockIdx.x} * width;
    if (column < width)
        pack_store(row + column, pack_load_biased<PACK>(row, bias, column));
}

void bias_launch(const stream *stream, float *output, const float *bias, uint32_t width,
                 uint32_t rows)
{
    launch(stream, bias_kernel, grid_over_packs(rows, width), output, bias, width);
}

static __global__ void soft_cap_kernel(float *values, float cap, uint32_t width)
{
    kernel_begin();
    if (pack_column() >= width)
        return;
    float *place = values + size_t{blockIdx.x} * width + pack_column();
    pack<float, PACK> x = pack_load<PACK>(place);
#pragma unroll
    for (int i = 0; i < PACK; i++) /* an infinity is an overflow, which the sampler must see */
        x.at[i] = isfinite(x.at[i]) ? cap * tanhf(x.at[i] / cap) : x.at[i];
    pack_store(place, x);
}

void soft_cap_launch(const stream *stream, float *values, float cap, uint32_t width, uint32_t rows)
{
    launch(stream, soft_cap_kernel, grid_over_packs(rows, width), values, cap, width);
}

cudaError_t kernels_architecture(int *architecture)
{
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, bias_kernel);
    *architecture = attributes.ptxVersion;
    return status;
}
