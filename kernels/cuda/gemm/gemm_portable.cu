/* The GEMM for any GPU, dtype and format. Each run of 64 inputs is summed first to last, and then
 * the runs are summed first to last. */
#include "kernels/cuda/gemm/epilogue.cuh"

constexpr int THREADS = 256;
constexpr int SIDE = WARP; /* a block computes SIDE outputs of SIDE rows */
constexpr int DEPTH = WIDTH_MULTIPLE;
constexpr int THREAD_ROWS = SIDE * SIDE / THREADS;
static_assert(SIDE * DEPTH == THREADS * PACK && SIDE == GEMM_PORTABLE_TILE_ROWS);

/* The extra column puts each row in its own bank. */
using panel = float[SIDE][DEPTH + 1];

/* This thread's share of SIDE rows, from column `first` on. */
template <typename T>
static __device__ pack<float, PACK> panel_fetch(const T *source, uint32_t rows, uint32_t width,
                                                uint32_t first)
{
    uint32_t row = threadIdx.x * PACK / DEPTH;
    if (row >= rows || first >= width)
        return {};
    return pack_load<PACK>(source + row * width + first + threadIdx.x * PACK % DEPTH);
}

/* The same for the block's rows of the matrix. */
template <typename T>
static __device__ pack<float, PACK> weights_fetch(const packed_gemm &p, uint32_t first)
{
    uint32_t first_output = blockIdx.y * SIDE;
    uint32_t width = p.gemm.shape.inputs;
    if (p.matrix.format == FORMAT_DTYPE || first >= width)
        return panel_fetch(static_cast<const T *>(p.gemm.matrix) + size_t{first_output} * width,
                           SIDE, width, first);
    return packed_load<T>(p.matrix, first_output + threadIdx.x * PACK / DEPTH,
                          first + threadIdx.x * PACK % DEPTH);
}

static __device__ void panel_store(panel &panel, pack<float, PACK> values)
{
#pragma unroll
    for (int i = 0; i < PACK; i++)
        panel[threadIdx.x * PACK / DEPTH][threadIdx.x * PACK % DEPTH + i] = values.at[i];
}

static __device__ void panels_multiply(float (&sums)[THREAD_ROWS], const panel &weights,
                                       const panel &inputs, uint32_t first_row)
{
    float runs[THREAD_ROWS] = {};
#pragma unroll 16
    for (int k = 0; k < DEPTH; k++) {
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++)
            runs[i] = fmaf(weights[threadIdx.x % WARP][k], inputs[first_row + i][k], runs[i]);
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++)
        sums[i] += runs[i];
}

/* The block's tile as a GEMM of its own, in which the rows before the tile still count. */
static __device__ packed_gemm tile_select(packed_gemm p, row_tile tile)
{
    p.gemm.rows = tile.first_row + tile.rows;
    p.gemm.matrix = of_expert(p.gemm.matrix, p.groups, tile.expert);
    p.matrix.codes = of_expert(p.matrix.codes, p.groups, tile.expert);
    p.matrix.scales = of_expert(p.matrix.scales, p.groups, tile.expert);
    p.bias = p.bias ? of_expert(p.bias, p.groups, tile.expert) : nullptr;
    return p;
}

template <typename T>
static __global__ void __launch_bounds__(THREADS) portable_gemm_kernel(packed_gemm all)
{
    __shared__ panel weights;
    __shared__ panel inputs;
    kernel_begin();
    row_tile tile = {0, blockIdx.x * SIDE, all.gemm.rows - blockIdx.x * SIDE};
    if (all.groups.tiles)
        tile = all.groups.tiles[blockIdx.x];
    if (tile.rows == 0)
        return;
    const packed_gemm whole = tile_select(all, tile);
    const gemm &p = whole.gemm;
    uint32_t first_row = tile.first_row;
    uint32_t output = blockIdx.y * SIDE + threadIdx.x % WARP;
    uint32_t rows = tile.rows;
    uint32_t width = p.shape.inputs;
    const T *input = static_cast<const T *>(p.input) + size_t{first_row} * width;

    uint32_t warp_row = threadIdx.x / WARP * THREAD_ROWS;
    float sums[THREAD_ROWS] = {};
    pack<float, PACK> next_weights = weights_fetch<T>(whole, 0);
    pack<float, PACK> next_inputs = panel_fetch(input, rows, width, 0);
    for (uint32_t first = 0; first < width; first += DEPTH) {
        panel_store(weights, next_weights);
        panel_store(inputs, next_inputs);
        __syncthreads();
        next_weights = weights_fetch<T>(whole, first + DEPTH);
        next_inputs = panel_fetch(input, rows, width, first + DEPTH);
        if (warp_row < rows)
            panels_multiply(sums, weights, inputs, warp_row);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++)
        gemm_store<T>(p, first_row + warp_row + i, output,
                      whole.bias ? sums[i] + whole.bias[output] : sums[i]);
}

void gemm_portable_launch(const stream *stream, packed_gemm p)
{
    dim3 blocks(p.groups.tiles ? p.groups.max_tiles : blocks_for(p.gemm.rows, SIDE),
                p.gemm.shape.outputs / SIDE);
    with_type(stream->dtype, [&](auto type) {
        launch(stream, portable_gemm_kernel<decltype(type)>, {blocks, THREADS}, p);
    });
}
