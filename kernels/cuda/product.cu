/* The matrix product on tensor cores. One accumulator takes an output's inputs 16 at a time, first
 * to last, whatever the tiling. That order defines the bits, and cuBLASLt is held to it. */
#include "kernels/cuda/product.cuh"

constexpr int LOADERS = 128; /* the first threads of a block */

/* A block computes OUTPUTS x ROWS, and each of its last warps WARP_OUTPUTS x WARP_ROWS of that.
 * Inputs arrive DEPTH at a time, through a ring of STAGES buffers. A narrow block is one chain of
 * dependent instructions, so the warp that runs it is spared the loading. */
struct narrow_tiling {
    static constexpr int OUTPUTS = 16, ROWS = PRODUCT_NARROW_ROWS, DEPTH = 256, STAGES = 5;
    static constexpr int WARP_OUTPUTS = 16, WARP_ROWS = 8, THREADS = LOADERS + WARP;
};

struct wide_tiling {
    static constexpr int OUTPUTS = 64, ROWS = 64, DEPTH = 64, STAGES = 3;
    static constexpr int WARP_OUTPUTS = 32, WARP_ROWS = 32, THREADS = LOADERS;
};

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T, typename Tiling> struct product_stage {
    T matrix[Tiling::OUTPUTS][Tiling::DEPTH + PACK];
    T input[Tiling::ROWS][Tiling::DEPTH + PACK];
};

/* Starts to copy the `chunk`-th DEPTH columns of some rows. What lies outside them is zero. */
template <typename T, int ROWS, int PITCH>
static __device__ void chunk_fetch(T (&target)[ROWS][PITCH], const T *source, uint32_t rows,
                                   uint32_t width, uint32_t chunk)
{
    constexpr int DEPTH = PITCH - PACK;
    constexpr int ROWS_AT_ONCE = LOADERS * PACK / DEPTH;
    static_assert(ROWS % ROWS_AT_ONCE == 0);
    uint32_t column = threadIdx.x * PACK % DEPTH;
    uint32_t source_column = chunk * DEPTH + column;
#pragma unroll
    for (int pass = 0; pass < ROWS / ROWS_AT_ONCE; pass++) {
        uint32_t row = pass * ROWS_AT_ONCE + threadIdx.x * PACK / DEPTH;
        bool is_live = row < rows && source_column < width;
        copy_start(&target[row][column], source + (is_live ? row * width + source_column : 0),
                   is_live);
    }
}

template <typename T, typename Tiling, int M, int N>
static __device__ void stage_multiply(float (&sums)[M][N][4], const product_stage<T, Tiling> &stage,
                                      uint32_t first_output, uint32_t first_row)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < Tiling::DEPTH; k += 32) {
        uint32_t inputs[N][4];
#pragma unroll
        for (int n = 0; n < N; n++)
            fragments_load(inputs[n], &stage.input[first_row + 8 * n + lane % 8][k + lane / 8 * 8]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int m = 0; m < M; m++) {
                uint32_t weights[4];
                fragments_load(weights, &stage.matrix[first_output + 16 * m + lane % 16]
                                                     [k + 16 * half + lane / 16 * 8]);
#pragma unroll
                for (int n = 0; n < N; n++)
                    mma<T>(sums[m][n], weights, inputs[n][2 * half], inputs[n][2 * half + 1]);
            }
        }
    }
}

template <typename T, int M, int N>
static __device__ void sums_store(const product &p, const float (&sums)[M][N][4],
                                  uint32_t first_output, uint32_t first_row)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int m = 0; m < M; m++) {
#pragma unroll
        for (int n = 0; n < N; n++) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                product_store<T>(p, first_row + 8 * n + lane % 4 * 2 + i % 2,
                                 first_output + 16 * m + lane / 4 + i / 2 * 8, sums[m][n][i]);
        }
    }
}

template <typename T, typename Tiling>
static __global__ void __launch_bounds__(Tiling::THREADS, 2) product_kernel(product p)
{
    constexpr int STAGES = Tiling::STAGES;
    constexpr int WARPS_ACROSS = Tiling::OUTPUTS / Tiling::WARP_OUTPUTS;
    auto *stages = dynamic_shared<product_stage<T, Tiling>>();
    uint32_t first_row = blockIdx.x * Tiling::ROWS;
    uint32_t first_output = blockIdx.y * Tiling::OUTPUTS;
    uint32_t width = p.shape.inputs;
    uint32_t chunks = blocks_for(width, Tiling::DEPTH);
    const T *matrix = static_cast<const T *>(p.matrix) + size_t{first_output} * width;
    const T *input = static_cast<const T *>(p.input) + size_t{first_row} * width;
    auto matrix_fetch = [&](uint32_t chunk) {
        if (threadIdx.x < LOADERS && chunk < chunks)
            chunk_fetch(stages[chunk % STAGES].matrix, matrix, Tiling::OUTPUTS, width, chunk);
    };
    auto input_fetch = [&](uint32_t chunk) {
        if (threadIdx.x < LOADERS && chunk < chunks)
            chunk_fetch(stages[chunk % STAGES].input, input, p.rows - first_row, width, chunk);
        copy_group_close();
    };

    next_kernel_release();
    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        matrix_fetch(chunk);
    previous_kernel_wait();
    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        input_fetch(chunk);

    uint32_t warp = (Tiling::THREADS - 1 - threadIdx.x) / WARP;
    uint32_t warp_output = warp % WARPS_ACROSS * Tiling::WARP_OUTPUTS;
    uint32_t warp_row = warp / WARPS_ACROSS * Tiling::WARP_ROWS;
    bool computes = warp_row < Tiling::ROWS;
    float sums[Tiling::WARP_OUTPUTS / 16][Tiling::WARP_ROWS / 8][4] = {};
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        copy_group_wait<STAGES - 2>();
        __syncthreads();
        matrix_fetch(chunk + STAGES - 1);
        input_fetch(chunk + STAGES - 1);
        if (computes)
            stage_multiply(sums, stages[chunk % STAGES], warp_output, warp_row);
    }
    if (computes)
        sums_store<T>(p, sums, first_output + warp_output, first_row + warp_row);
}

template <typename T, typename Tiling> static void tiling_launch(const stream *stream, product p)
{
    static_assert(WIDTH_MULTIPLE % Tiling::OUTPUTS == 0);
    dim3 blocks(blocks_for(p.rows, Tiling::ROWS), p.shape.outputs / Tiling::OUTPUTS);
    launch(stream, product_kernel<T, Tiling>,
           {blocks, Tiling::THREADS, Tiling::STAGES * sizeof(product_stage<T, Tiling>)}, p);
}

void product_launch(const stream *stream, product product)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        if (product.rows <= PRODUCT_NARROW_ROWS)
            tiling_launch<decltype(type), narrow_tiling>(stream, product);
        else
            tiling_launch<decltype(type), wide_tiling>(stream, product);
    });
}
