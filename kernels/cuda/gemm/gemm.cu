/* The GEMM on tensor cores. One accumulator takes an output's inputs 16 at a time, first to last,
 * whatever the tiling. That order defines the bits, and cuBLASLt is held to it.
 *
 * A block computes a square of outputs by rows, and each of its warps a quarter of that. Inputs
 * arrive a square at a time, through a pipeline of stages. */
#include "kernels/cuda/gemm/epilogue.cuh"

constexpr int SIDE = 64;
constexpr int WARP_SIDE = SIDE / 2;
constexpr int THREADS = 4 * WARP;
constexpr int STAGES = 3;
static_assert(WIDTH_MULTIPLE % SIDE == 0);

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T> using square = T[SIDE][SIDE + PACK];

template <typename T> struct gemm_stage {
    square<T> matrix;
    square<T> input;
};

using warp_sums = float[WARP_SIDE / 16][WARP_SIDE / 8][4];

/* Starts to copy the `chunk`-th SIDE columns of some rows. Rows past `rows` are zeros. */
template <typename T>
static __device__ void chunk_fetch(square<T> &target, const T *source, uint32_t rows,
                                   uint32_t width, uint32_t chunk)
{
    constexpr int ROWS_AT_ONCE = THREADS * PACK / SIDE;
    uint32_t column = threadIdx.x * PACK % SIDE;
#pragma unroll
    for (int pass = 0; pass < SIDE / ROWS_AT_ONCE; pass++) {
        uint32_t row = pass * ROWS_AT_ONCE + threadIdx.x * PACK / SIDE;
        copy_start(&target[row][column],
                   source + (row < rows ? row * width : 0) + chunk * SIDE + column, row < rows);
    }
}

template <typename T>
static __device__ void stage_multiply(warp_sums &sums, const gemm_stage<T> &stage,
                                      uint32_t first_output, uint32_t first_row)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < SIDE; k += 32) {
        uint32_t inputs[WARP_SIDE / 8][4];
#pragma unroll
        for (int n = 0; n < WARP_SIDE / 8; n++)
            fragments_load(inputs[n], &stage.input[first_row + 8 * n + lane % 8][k + lane / 8 * 8]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int m = 0; m < WARP_SIDE / 16; m++) {
                uint32_t weights[4];
                fragments_load(weights, &stage.matrix[first_output + 16 * m + lane % 16]
                                                     [k + 16 * half + lane / 16 * 8]);
#pragma unroll
                for (int n = 0; n < WARP_SIDE / 8; n++)
                    mma<T>(sums[m][n], weights, inputs[n][2 * half], inputs[n][2 * half + 1]);
            }
        }
    }
}

template <typename T>
static __device__ void sums_store(const gemm &p, const warp_sums &sums, uint32_t first_output,
                                  uint32_t first_row)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int m = 0; m < WARP_SIDE / 16; m++) {
#pragma unroll
        for (int n = 0; n < WARP_SIDE / 8; n++) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                gemm_store<T>(p, first_row + 8 * n + lane % 4 * 2 + i % 2,
                              first_output + 16 * m + lane / 4 + i / 2 * 8, sums[m][n][i]);
        }
    }
}

template <typename T> static __global__ void __launch_bounds__(THREADS, 2) gemm_kernel(gemm p)
{
    kernel_begin();
    auto *stages = dynamic_shared<gemm_stage<T>>();
    uint32_t first_row = blockIdx.x * SIDE;
    uint32_t first_output = blockIdx.y * SIDE;
    uint32_t width = p.shape.inputs;
    uint32_t chunks = width / SIDE;
    const T *matrix = static_cast<const T *>(p.matrix) + size_t{first_output} * width;
    const T *input = static_cast<const T *>(p.input) + size_t{first_row} * width;
    auto stage_fetch = [&](uint32_t chunk) {
        if (chunk < chunks) {
            chunk_fetch(stages[chunk % STAGES].matrix, matrix, SIDE, width, chunk);
            chunk_fetch(stages[chunk % STAGES].input, input, p.rows - first_row, width, chunk);
        }
        copy_group_commit();
    };

    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        stage_fetch(chunk);
    uint32_t warp_output = threadIdx.x / WARP % 2 * WARP_SIDE;
    uint32_t warp_row = threadIdx.x / WARP / 2 * WARP_SIDE;
    warp_sums sums = {};
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        copy_group_wait<STAGES - 2>();
        __syncthreads();
        stage_fetch(chunk + STAGES - 1);
        stage_multiply(sums, stages[chunk % STAGES], warp_output, warp_row);
    }
    sums_store<T>(p, sums, first_output + warp_output, first_row + warp_row);
}

void gemm_launch(const stream *stream, gemm gemm)
{
    dim3 blocks(blocks_for(gemm.rows, SIDE), gemm.shape.outputs / SIDE);
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, gemm_kernel<T>, {blocks, THREADS, STAGES * sizeof(gemm_stage<T>)}, gemm);
    });
}
