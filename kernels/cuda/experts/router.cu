/* The router: each row's logits, then its picks, and then the picks grouped by expert. A few rows
 * take one launch for all of that and the norm before it. More rows take a launch for each part.
 *
 * The matrix is small, so the logits need no tensor cores. For each logit, a lane adds 8 adjacent
 * products out of every 256, and a butterfly follows. */
#include "kernels/cuda/experts/group.cuh"
#include "kernels/cuda/experts/pick.cuh"
#include "kernels/cuda/rowwise/norm.cuh"

constexpr int WARP_INPUTS = WARP * PACK;

template <typename T> static __device__ const T *expert_row(const router &r, uint32_t expert)
{
    return static_cast<const T *>(r.matrix) + size_t{min(expert, r.routing.experts - 1)} * r.width;
}

static __device__ float products_add(float sum, const pack<float, PACK> &weights,
                                     const pack<float, PACK> &inputs)
{
#pragma unroll
    for (int i = 0; i < PACK; i++)
        sum = fmaf(weights.at[i], inputs.at[i], sum);
    return sum;
}

static __device__ void logit_store(const router &r, uint32_t row, uint32_t expert, float sum)
{
    if (row < r.rows && expert < r.routing.experts)
        r.routes.logits[size_t{row} * r.routing.experts + expert] =
            r.bias ? sum + r.bias[expert] : sum;
}

/* ---- A few rows ------------------------------------------------------------------------------ */

constexpr int BLOCK_EXPERTS = 4; /* each has a warp; the other warps only help with the norm */
static_assert(NORM_THREADS == GROUP_THREADS && ROUTER_FUSED_ROWS * WARP <= GROUP_THREADS);

/* Whether every other block of the grid has already called this. Their writes are then visible. */
static __device__ bool block_is_last(uint32_t *arrivals)
{
    uint32_t others = gridDim.x * gridDim.y - 1;
    __syncthreads();
    return __syncthreads_or(threadIdx.x == 0 && arrival_count(arrivals, others) == others);
}

template <typename T> static __device__ void row_copy(T *target, const T *source, uint32_t width)
{
    using bits = pack<T, PACK>;
    for (uint32_t column = threadIdx.x * PACK; column < width; column += NORM_COLUMNS)
        *reinterpret_cast<bits *>(target + column) =
            *reinterpret_cast<const bits *>(source + column);
}

/* Puts the block's row in shared memory. With a norm, the row's first block stores it too. */
template <typename T>
static __device__ void input_share(T *shared, const router &r, const norm_weights &weights)
{
    size_t start = size_t{blockIdx.y} * r.width;
    if (!r.norm.weight)
        return row_copy(shared, static_cast<const T *>(r.input) + start, r.width);
    auto load = [&](uint32_t column) { return pack_load<PACK>(r.norm.input + start + column); };
    row_normalize(r.norm, weights, load, [&](uint32_t column, pack<float, PACK> x) {
        pack_store(shared + column, x);
        if (blockIdx.x == 0)
            pack_store(static_cast<T *>(r.norm.output) + start + column, x);
    });
}

/* A block takes a few experts of one row. The last block to end picks and groups for all rows. */
template <typename T>
static __global__ void __launch_bounds__(NORM_THREADS, 2)
    router_kernel(const __grid_constant__ router r)
{
    __shared__ uint32_t experts[ROUTER_FUSED_ROWS * MAX_PICKS];
    T *inputs = dynamic_shared<T>();
    T *weights = inputs + r.width;
    pdl_launch_dependents();
    for (int i = 0; i < BLOCK_EXPERTS; i++)
        row_copy(weights + i * r.width, expert_row<T>(r, blockIdx.x * BLOCK_EXPERTS + i), r.width);
    norm_weights early(r.norm);
    pdl_wait();
    input_share(inputs, r, early);
    __syncthreads();

    uint32_t warp = threadIdx.x / WARP;
    if (warp < BLOCK_EXPERTS) {
        float sum = 0;
#pragma unroll 2
        for (uint32_t column = threadIdx.x % WARP * PACK; column < r.width; column += WARP_INPUTS)
            sum = products_add(sum, pack_load<PACK>(weights + warp * r.width + column),
                               pack_load<PACK>(inputs + column));
        sum = lanes_reduce<WARP>(sum, sum_of());
        if (threadIdx.x % WARP == 0)
            logit_store(r, blockIdx.y, blockIdx.x * BLOCK_EXPERTS + warp, sum);
    }
    if (!block_is_last(&r.routes.counts->arrivals))
        return;
    if (warp < r.rows)
        row_pick(r, warp, experts);
    if (r.rows > 1)
        picks_group(r, experts);
    else if (warp == 0)
        lone_row_group(r, experts);
}

/* ---- Many rows ------------------------------------------------------------------------------- */

constexpr int THREADS = 256;
constexpr int WARP_ROWS = 4;
constexpr int EXPERT_WARPS = 2; /* of a block; its other warps have other rows */
constexpr int BLOCK_ROWS = THREADS / WARP / EXPERT_WARPS * WARP_ROWS;
constexpr int FEW_LOGITS = 1 << 15; /* these fill a GPU only if each warp takes few */

/* The butterfly of lanes_reduce for N sums at once, after which lane i has sum i % N. */
template <int N> static __device__ float sums_reduce(float (&sums)[N])
{
#pragma unroll
    for (int distance = 1; distance < N; distance *= 2) {
        bool is_upper = threadIdx.x & distance;
#pragma unroll
        for (int i = 0; i < N; i += 2 * distance) {
            float given = is_upper ? sums[i] : sums[i + distance];
            float kept = is_upper ? sums[i + distance] : sums[i];
            sums[i] = kept + __shfl_xor_sync(ALL_LANES, given, distance);
        }
    }
#pragma unroll
    for (int distance = N; distance < WARP; distance *= 2)
        sums[0] += __shfl_xor_sync(ALL_LANES, sums[0], distance);
    return sums[0];
}

/* A warp takes EXPERTS experts by WARP_ROWS rows, and has the loads of STEPS packs in flight. */
template <typename T, int EXPERTS, int STEPS>
static __global__ void __launch_bounds__(THREADS, 2)
    router_logits_kernel(const __grid_constant__ router r)
{
    using bits = pack<T, PACK>;
    uint32_t warp = threadIdx.x / WARP;
    uint32_t lane = threadIdx.x % WARP;
    uint32_t first_expert = (blockIdx.y * EXPERT_WARPS + warp % EXPERT_WARPS) * EXPERTS;
    uint32_t first_row = blockIdx.x * BLOCK_ROWS + warp / EXPERT_WARPS * WARP_ROWS;
    pdl_launch_dependents();
    if (first_row == 0 && lane < EXPERTS)
        prefetch_start(expert_row<T>(r, first_expert + lane), r.width * sizeof(T));
    pdl_wait();
    float sums[WARP_ROWS * EXPERTS] = {};
    for (uint32_t first = lane * PACK; first < r.width; first += STEPS * WARP_INPUTS) {
        bits inputs[STEPS][WARP_ROWS];
        bits weights[STEPS][EXPERTS];
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            uint32_t column = min(first + step * WARP_INPUTS, r.width - PACK);
#pragma unroll
            for (int i = 0; i < WARP_ROWS; i++)
                inputs[step][i] = *reinterpret_cast<const bits *>(
                    static_cast<const T *>(r.input) +
                    size_t{min(first_row + i, r.rows - 1)} * r.width + column);
#pragma unroll
            for (int i = 0; i < EXPERTS; i++)
                weights[step][i] =
                    *reinterpret_cast<const bits *>(expert_row<T>(r, first_expert + i) + column);
        }
#pragma unroll
        for (int step = 0; step < STEPS && first + step * WARP_INPUTS < r.width; step++) {
#pragma unroll
            for (int i = 0; i < WARP_ROWS * EXPERTS; i++)
                sums[i] = products_add(sums[i], pack_widen(weights[step][i / WARP_ROWS]),
                                       pack_widen(inputs[step][i % WARP_ROWS]));
        }
    }
    float sum = sums_reduce(sums);
    if (lane < WARP_ROWS * EXPERTS)
        logit_store(r, first_row + lane % WARP_ROWS, first_expert + lane / WARP_ROWS, sum);
}

static __global__ void __launch_bounds__(THREADS) pick_kernel(const __grid_constant__ router r)
{
    kernel_begin();
    uint32_t row = (blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (row < r.rows)
        row_pick(r, row, r.routes.experts);
}

static __global__ void __launch_bounds__(GROUP_THREADS)
    group_kernel(const __grid_constant__ router r)
{
    kernel_begin();
    picks_group(r, r.routes.experts);
}

void router_launch(const stream *stream, router r)
{
    with_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        if (router_is_fused(stream, r.rows, r.width)) {
            dim3 blocks(blocks_for(r.routing.experts, BLOCK_EXPERTS), r.rows);
            launch(stream, router_kernel<T>,
                   {blocks, NORM_THREADS, (1 + BLOCK_EXPERTS) * r.width * sizeof(T),
                    (1 + BLOCK_EXPERTS) * ROUTER_FUSED_ROW_BYTES},
                   r);
            return;
        }
        bool are_few = r.rows * r.routing.experts <= FEW_LOGITS;
        dim3 blocks(blocks_for(r.rows, BLOCK_ROWS),
                    blocks_for(r.routing.experts, EXPERT_WARPS * (are_few ? 2 : 8)));
        launch(stream,
               are_few ? router_logits_kernel<T, 2, 8 / sizeof(T)> : router_logits_kernel<T, 8, 1>,
               {blocks, THREADS}, r);
        launch(stream, pick_kernel, {blocks_for(r.rows, THREADS / WARP), THREADS}, r);
        launch(stream, group_kernel, {1, GROUP_THREADS}, r);
    });
}
