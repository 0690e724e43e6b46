/* The router: each row's logits, then its picks, and then the picks grouped by expert. A few rows
 * take one launch for all of that and the norm before it. More rows take a launch for each part. */
#include "kernels/cuda/experts/group.cuh"
#include "kernels/cuda/experts/logits.cuh"
#include "kernels/cuda/experts/pick.cuh"
#include "kernels/cuda/rowwise/norm.cuh"

template <typename T> static __device__ const T *expert_row(const router &r, uint32_t expert)
{
    return static_cast<const T *>(r.matrix) + size_t{min(expert, r.routing.experts - 1)} * r.width;
}

/* ---- A few rows ------------------------------------------------------------------------------ */

constexpr int BLOCK_EXPERTS = 4;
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

    logit_tile<T, BLOCK_EXPERTS, 1> tile = {r, weights, inputs, blockIdx.x * BLOCK_EXPERTS,
                                            blockIdx.y};
    tile.template compute<4>();
    if (!block_is_last(&r.routes.counts->arrivals))
        return;
    uint32_t warp = threadIdx.x / WARP;
    if (warp < r.rows)
        row_pick(r, warp, experts);
    if (r.rows > 1)
        picks_group(r, experts);
    else if (warp == 0)
        lone_row_group(r, experts);
}

/* ---- Many rows ------------------------------------------------------------------------------- */

constexpr int THREADS = LOGIT_WARPS * WARP;
constexpr int FEW_LOGITS = 1 << 15; /* these fill a GPU only if each block takes few */

template <typename T, int EXPERTS, int ROWS, int ROUNDS>
static __global__ void __launch_bounds__(THREADS, 2)
    router_logits_kernel(const __grid_constant__ router r)
{
    uint32_t first_expert = blockIdx.x * EXPERTS;
    uint32_t first_row = blockIdx.y * ROWS;
    pdl_launch_dependents();
    if (first_row == 0 && threadIdx.x < EXPERTS)
        prefetch_start(expert_row<T>(r, first_expert + threadIdx.x), r.width * sizeof(T));
    pdl_wait();
    const T *inputs = static_cast<const T *>(r.input) + size_t{first_row} * r.width;
    logit_tile<T, EXPERTS, ROWS> tile = {r, expert_row<T>(r, first_expert), inputs, first_expert,
                                         first_row};
    tile.template compute<ROUNDS>();
}

template <typename T, int EXPERTS, int ROWS, int ROUNDS>
static void logits_launch(const stream *stream, const router &r)
{
    launch(stream, router_logits_kernel<T, EXPERTS, ROWS, ROUNDS>,
           {dim3(blocks_for(r.routing.experts, EXPERTS), blocks_for(r.rows, ROWS)), THREADS}, r);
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
    r.uses_tensor_cores = stream->uses_tensor_cores;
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
        if (r.rows * r.routing.experts <= FEW_LOGITS)
            logits_launch<T, 16, 8, 8>(stream, r);
        else
            logits_launch<T, 32, 32, 2>(stream, r);
        launch(stream, pick_kernel, {blocks_for(r.rows, THREADS / WARP), THREADS}, r);
        launch(stream, group_kernel, {1, GROUP_THREADS}, r);
    });
}
