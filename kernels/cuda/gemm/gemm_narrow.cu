/* The GEMM for a few rows, which streams weights at the speed of memory. It gives the same bits as
 * gemm.cu. FP8 weights that keep their inputs are widened as they load, to the numbers that
 * unpack_launch gives for a larger step.
 *
 * A block takes 16 rows of the matrix. Their sums are one chain of dependent instructions. So the
 * consumer warp that runs the chain loads nothing, and producer warps fill a pipeline of stages for
 * it. */
#include "kernels/cuda/gemm/epilogue.cuh"

constexpr int OUTPUTS = 16;
constexpr int HALF_OUTPUTS = OUTPUTS / 2;
constexpr int DEPTH = 512; /* the inputs in a stage */
constexpr int STAGES = 4;
constexpr int PRODUCERS = 128;
constexpr int THREADS = PRODUCERS + WARP;
constexpr int ROWS_AT_ONCE = PRODUCERS * PACK / DEPTH;
static_assert(WIDTH_MULTIPLE % OUTPUTS == 0 && GEMM_NARROW_ROWS <= 8);

/* A stage holds the block's rows of the matrix, and then the rows of the input. The extra pack puts
 * the eight rows of a fragment in different banks. */
template <typename T> using stage_row = T[DEPTH + PACK];

template <typename T>
static __device__ void stage_multiply(float (&sums)[4], const stage_row<T> *stage, uint32_t rows)
{
    uint32_t lane = threadIdx.x % WARP;
    const T *matrix = stage[lane % 16] + lane / 16 * 8;
    const T *input = stage[OUTPUTS + min(lane % 8, rows - 1)] + lane / 8 * 8;
#pragma unroll
    for (int k = 0; k < DEPTH; k += 32) {
        uint32_t inputs[4];
        fragments_load(inputs, input + k);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t weights[4];
            fragments_load(weights, matrix + k + 16 * half);
            mma<T>(sums, weights, inputs[2 * half], inputs[2 * half + 1]);
        }
    }
}

/* Stands in for a packed matrix when the GEMM's own matrix is used, in the stream's dtype. */
struct unpacked {
};

template <bool WIDENS> static __device__ auto matrix_of(const packed_gemm &p)
{
    if constexpr (WIDENS)
        return p.matrix;
    else
        return unpacked{};
}

/* The row of the matrix that a stage holds at `index`. */
static __device__ uint32_t row_of(uint32_t index, uint32_t low, uint32_t high)
{
    return (index < HALF_OUTPUTS ? low : high - HALF_OUTPUTS) + index;
}

/* A producer thread's share of one stage. All its loads start before any is used, so that they
 * overlap. */
template <typename T>
static __device__ void stage_widen(stage_row<T> *stage, const packed &m, uint32_t low,
                                   uint32_t high, uint32_t first_input, uint32_t width)
{
    uint32_t first_row = threadIdx.x * PACK / DEPTH;
    uint32_t column = threadIdx.x * PACK % DEPTH;
    fp8_pack codes[OUTPUTS / ROWS_AT_ONCE] = {};
    if (first_input + column < width) {
#pragma unroll
        for (int pass = 0; pass < OUTPUTS; pass += ROWS_AT_ONCE)
            codes[pass / ROWS_AT_ONCE] =
                fp8_pack_load(m, row_of(pass, low, high) + first_row, first_input + column);
    }
#pragma unroll
    for (int pass = 0; pass < OUTPUTS; pass += ROWS_AT_ONCE)
        pack_store(stage[pass + first_row] + column, fp8_pack_weights(codes[pass / ROWS_AT_ONCE]));
}

/* Multiplies eight rows of the matrix from `low`, and eight from `high`. Returns true in the warp
 * that has the sums, laid out as mma leaves them. */
template <typename T, typename Matrix>
static __device__ bool sums_compute(float (&sums)[4], const gemm &p, const Matrix &matrix,
                                    uint32_t low, uint32_t high)
{
    bool loads = threadIdx.x < PRODUCERS;
    uint32_t width = p.shape.inputs;
    uint32_t chunks = blocks_for(width, DEPTH);
    uint32_t first_row = threadIdx.x * PACK / DEPTH;
    uint32_t column = threadIdx.x * PACK % DEPTH;
    [[maybe_unused]] eviction soon = eviction_for(true);
    auto stage = [&](uint32_t chunk) {
        return dynamic_shared<stage_row<T>>() + chunk % STAGES * (OUTPUTS + p.rows);
    };
    /* Columns past the width load as zeros. */
    auto source = [&](const void *rows, uint32_t row, uint32_t chunk) {
        return static_cast<const T *>(rows) + size_t{row} * width +
               min(chunk * DEPTH + column, width - PACK);
    };
    auto matrix_fetch = [&](uint32_t chunk) {
        if (!loads || chunk >= chunks)
            return;
        if constexpr (std::is_same_v<Matrix, packed>) {
            stage_widen<T>(stage(chunk), matrix, low, high, chunk * DEPTH, width);
        } else {
#pragma unroll
            for (int pass = 0; pass < OUTPUTS; pass += ROWS_AT_ONCE) {
                uint32_t row = row_of(pass, low, high) + first_row;
                copy_start(stage(chunk)[pass + first_row] + column, source(p.matrix, row, chunk),
                           chunk * DEPTH + column < width, soon);
            }
        }
    };
    auto input_fetch = [&](uint32_t chunk) {
        uint32_t rows = loads && chunk < chunks ? p.rows : 0;
        for (uint32_t row = first_row; row < rows; row += ROWS_AT_ONCE)
            copy_start_through_l1(stage(chunk)[OUTPUTS + row] + column, source(p.input, row, chunk),
                                  chunk * DEPTH + column < width);
        copy_group_commit();
    };

    pdl_launch_dependents();
    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        matrix_fetch(chunk);
    pdl_wait();
    for (uint32_t chunk = 0; chunk < STAGES - 1; chunk++)
        input_fetch(chunk);
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        copy_group_wait<STAGES - 2>();
        __syncthreads();
        matrix_fetch(chunk + STAGES - 1);
        input_fetch(chunk + STAGES - 1);
        if (!loads)
            stage_multiply<T>(sums, stage(chunk), p.rows);
    }
    return !loads;
}

template <typename T, typename Matrix>
static __global__ void __launch_bounds__(THREADS) narrow_kernel(gemm p, Matrix matrix)
{
    uint32_t first = blockIdx.x * OUTPUTS;
    float sums[4] = {};
    if (!sums_compute<T>(sums, p, matrix, first, first + HALF_OUTPUTS))
        return;
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < 4; i++)
        gemm_store<T>(p, lane % 4 * 2 + i % 2, first + lane / 4 + i / 2 * HALF_OUTPUTS, sums[i]);
}

/* A block takes eight gates and their ups, which puts each pair in one lane. */
template <typename T, bool WIDENS>
static __global__ void __launch_bounds__(THREADS)
    gated_kernel(const __grid_constant__ packed_gemm p)
{
    uint32_t first = blockIdx.x * HALF_OUTPUTS;
    uint32_t high = p.gemm.shape.outputs / 2 + first;
    strip_epilogue<T> epilogue(p, {0, 0, p.gemm.rows}, blockIdx.x);
    float sums[1][4] = {};
    if (sums_compute<T>(sums[0], p.gemm, matrix_of<WIDENS>(p), first, high))
        epilogue.activations_store(sums);
}

/* Fewer rows take less shared memory, which leaves room for the next kernel to start early. */
template <typename T> static grid grid_for(const gemm &p)
{
    auto ring_bytes = [](uint32_t rows) {
        return STAGES * (OUTPUTS + rows) * sizeof(stage_row<T>);
    };
    return {p.shape.outputs / OUTPUTS, THREADS, ring_bytes(p.rows), ring_bytes(GEMM_NARROW_ROWS)};
}

void gemm_narrow_launch(const stream *stream, gemm gemm)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, narrow_kernel<T, unpacked>, grid_for<T>(gemm), gemm, unpacked{});
    });
}

void gemm_narrow_packed_launch(const stream *stream, packed_gemm p)
{
    bool widens = p.matrix.format != FORMAT_DTYPE;
    with_16_bit_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        grid grid = grid_for<T>(p.gemm);
        if (p.matrix.is_gated)
            launch(stream, widens ? gated_kernel<T, true> : gated_kernel<T, false>, grid, p);
        else if (widens)
            launch(stream, narrow_kernel<T, packed>, grid, p.gemm, p.matrix);
        else
            gemm_narrow_launch(stream, p.gemm);
    });
}
