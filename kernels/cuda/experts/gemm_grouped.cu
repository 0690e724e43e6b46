/* The grouped GEMM on mma. It gives the same bits as gemm.cu would with each expert's matrix. With
 * tiles of 8 or 16 rows it streams the picked experts at the speed of memory, and reads no others.
 * With tiles of 64 it serves large steps on GPUs without wgmma.
 *
 * A block takes one tile of rows through a few strips, and has a warp for each strip. A stage of
 * its pipeline holds one chunk of inputs. */
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/gemm/epilogue.cuh"
#include "kernels/cuda/gemm/strip.cuh"

constexpr int CHUNK_PACKS = CHUNK_INPUTS / PACK;

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T> using chunk_row = T[CHUNK_INPUTS + PACK];

/* Each of these two loads one warp's strip of one expert, a chunk at a time and in order. */
template <typename T, format FORMAT> struct strip_loader {
    struct chunk {
        uint4 codes[chunk_code_bytes(FORMAT) / sizeof(uint4)];
        uint4 scales[chunk_scale_bytes(FORMAT, LEAST_GROUP_SHIFT) / sizeof(uint4)];
    };
    const uint8_t *codes;
    const uint8_t *scales;
    uint32_t shift;

    __device__ strip_loader(const packed_gemm &p, uint32_t expert, size_t strip)
        : shift(p.matrix.group_shift)
    {
        const packed &m = p.matrix;
        uint32_t own = threadIdx.x % WARP * sizeof(uint4);
        codes = of_expert(m.codes, p.groups, expert) + own +
                strip * (m.inputs / CHUNK_INPUTS) * chunk_code_bytes(FORMAT);
        scales = reinterpret_cast<uint8_t *>(of_expert(m.scales, p.groups, expert)) + own +
                 strip * STRIP_CHANNELS * packed_scale_bytes(&m);
    }

    __device__ void fetch(chunk &target, eviction e)
    {
        uint32_t lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < sizeof(chunk::codes) / sizeof(uint4); i += WARP)
            copy_start(&target.codes[i + lane], codes + i * sizeof(uint4), true, e);
        if (lane * sizeof(uint4) < chunk_scale_bytes(FORMAT, shift))
            copy_start(&target.scales[lane], scales, true, e);
        codes += sizeof(chunk::codes);
        scales += chunk_scale_offset(FORMAT, shift, 1);
    }

    __device__ void fragments_make(half_chunk_fragments &fragments, const chunk &c, int half) const
    {
        half_chunk_widen<T, FORMAT>(fragments, c.codes, c.scales, shift, half);
    }
};

template <typename T> struct strip_loader<T, FORMAT_DTYPE> {
    using chunk = chunk_row<T>[STRIP_CHANNELS];
    const T *next;        /* in this lane's first row. Half of the lanes take each side */
    uint32_t pair_stride; /* from one of its rows to the next */
    int32_t inputs_left;

    __device__ strip_loader(const packed_gemm &p, uint32_t expert, size_t strip)
    {
        uint32_t side = threadIdx.x % WARP / CHUNK_PACKS;
        uint32_t width = p.matrix.inputs;
        inputs_left = width - column();
        next = of_expert(static_cast<const T *>(p.gemm.matrix), p.groups, expert) +
               size_t{strip_output(p.matrix, strip * STRIP_CHANNELS / 2, side)} * width + column();
        pair_stride = strip_output(p.matrix, 1, 0) * width;
    }

    static __device__ uint32_t column()
    {
        return threadIdx.x % CHUNK_PACKS * PACK;
    }

    /* Columns past the width load as zeros, and nothing is read for them. */
    __device__ void fetch(chunk &target, eviction e)
    {
        chunk_row<T> *rows = target + threadIdx.x % WARP / CHUNK_PACKS * 8;
        const T *source = inputs_left > 0 ? next : next - column();
#pragma unroll
        for (int i = 0; i < 8; i++)
            copy_start(rows[i] + column(), source + i * pair_stride, inputs_left > 0, e);
        next += CHUNK_INPUTS;
        inputs_left -= CHUNK_INPUTS;
    }

    __device__ void fragments_make(half_chunk_fragments &fragments, const chunk &c, int half) const
    {
        uint32_t lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < HALF_CHUNK_INPUTS / 16; k++)
            fragments_load(fragments[k],
                           &c[lane % 16][half * HALF_CHUNK_INPUTS + 16 * k + lane / 16 * 8]);
    }
};

constexpr int MAX_STRIPS = 16; /* of a block */
constexpr int MAX_STAGES = 8;

/* What the launcher chooses, beside a block's number of strips. A stage holds a chunk for each
 * strip, and then a chunk for each row that a tile can have. */
struct geometry {
    uint32_t columns; /* of blocks, for each tile */
    uint32_t stages;
    uint32_t stage_bytes;
};

/* copy_group_wait for a count that is not a constant. */
template <int PENDING = MAX_STAGES - 2> static __device__ void copies_await(uint32_t pending)
{
    if constexpr (PENDING > 0) {
        if (pending < PENDING)
            return copies_await<PENDING - 1>(pending);
    }
    copy_group_wait<PENDING>();
}

/* Starts to copy one chunk of the tile's rows. Columns past the width load as zeros. */
template <typename T>
static __device__ void inputs_fetch(chunk_row<T> *target, const T *const *rows, uint32_t count,
                                    uint32_t width, uint32_t index)
{
    uint32_t column = threadIdx.x % CHUNK_PACKS * PACK;
    uint32_t input = index * CHUNK_INPUTS + column;
#pragma unroll 1
    for (uint32_t row = threadIdx.x / CHUNK_PACKS; row < count; row += blockDim.x / CHUNK_PACKS)
        copy_start_through_l1(target[row] + column, rows[row] + min(input, width - PACK),
                              input < width);
}

template <typename T, int ROWS>
static __device__ void half_chunk_multiply(float (&sums)[ROWS / 8][4],
                                           const half_chunk_fragments &weights,
                                           const chunk_row<T> *inputs, uint32_t rows, int half)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < HALF_CHUNK_INPUTS / 16; k += 2) {
#pragma unroll
        for (int n = 0; n < ROWS / 8; n++) {
            uint32_t fragments[4];
            fragments_load(fragments, inputs[min(8 * n + lane % 8, rows - 1)] +
                                          half * HALF_CHUNK_INPUTS + 16 * k + lane / 8 * 8);
            mma<T>(sums[n], weights[k], fragments[0], fragments[1]);
            mma<T>(sums[n], weights[k + 1], fragments[2], fragments[3]);
        }
    }
}

/* One thread's view of its block's pipeline. A stage is known by its offset in bytes. */
template <typename T, format FORMAT> struct pipeline {
    using loader = strip_loader<T, FORMAT>;
    const geometry &g;
    char *own_strip = shared_pointer_in_register(
        dynamic_shared<char>() + threadIdx.x / WARP * sizeof(typename loader::chunk));
    char *rows = shared_pointer_in_register(dynamic_shared<char>() +
                                            blockDim.x / WARP * sizeof(typename loader::chunk));

    __device__ typename loader::chunk &weights(uint32_t stage) const
    {
        return *reinterpret_cast<typename loader::chunk *>(own_strip + stage);
    }

    __device__ chunk_row<T> *inputs(uint32_t stage) const
    {
        return reinterpret_cast<chunk_row<T> *>(rows + stage);
    }

    __device__ uint32_t after(uint32_t stage) const
    {
        return stage + g.stage_bytes < g.stages * g.stage_bytes ? stage + g.stage_bytes : 0;
    }
};

/* Finds the tile's rows of the input, and synchronizes the block. */
template <typename T>
static __device__ void rows_find(const T **rows, const packed_gemm &p, row_tile tile)
{
    for (uint32_t i = threadIdx.x; i < tile.rows; i += blockDim.x) {
        size_t row =
            p.groups.sources ? __ldcg(p.groups.sources + tile.first_row + i) : tile.first_row + i;
        rows[i] = static_cast<const T *>(p.gemm.input) + row * p.gemm.shape.inputs;
    }
    __syncthreads();
}

/* A block that needs the router's results waits for them before it lets the next kernel start. So
 * in that kernel, the tiles are known early. */
template <typename T, format FORMAT, int ROWS>
static __global__ void __launch_bounds__(MAX_STRIPS *WARP, ROWS <= GROUPED_SOME_TILE_ROWS ? 2 : 1)
    grouped_kernel(const __grid_constant__ packed_gemm p, const __grid_constant__ geometry g)
{
    __shared__ const T *row_starts[ROWS];
    if (!p.groups.is_known_early)
        pdl_wait();
    pdl_launch_dependents();
    uint4 loaded = __ldcg(reinterpret_cast<const uint4 *>(p.groups.tiles) + blockIdx.x / g.columns);
    row_tile tile = {loaded.x, loaded.y, loaded.z};
    if (tile.rows == 0)
        return pdl_wait();

    pipeline<T, FORMAT> at = {g};
    const T **rows = shared_pointer_in_register(row_starts);
    uint32_t strip = (blockIdx.x % g.columns * blockDim.x + threadIdx.x) / WARP;
    uint32_t chunks = blocks_for(p.matrix.inputs, CHUNK_INPUTS);
    strip_loader<T, FORMAT> loader(p, tile.expert,
                                   min(strip, p.matrix.outputs / STRIP_CHANNELS - 1));
    eviction e = eviction_for(ROWS <= GROUPED_SOME_TILE_ROWS);
#pragma unroll 1
    for (uint32_t index = 0; index < min(g.stages - 1, chunks); index++)
        loader.fetch(at.weights(index * g.stage_bytes), e);
    strip_epilogue<T> epilogue(p, tile, strip);
    rows_find(rows, p, tile);
    pdl_wait();
#pragma unroll 1
    for (uint32_t index = 0; index < g.stages - 1; index++) {
        if (index < chunks)
            inputs_fetch(at.inputs(index * g.stage_bytes), rows, tile.rows, p.gemm.shape.inputs,
                         index);
        copy_group_commit();
    }

    float sums[ROWS / 8][4] = {};
    uint32_t free = (g.stages - 1) * g.stage_bytes;
    for (uint32_t index = 0; index < chunks; index++, free = at.after(free)) {
        copies_await(g.stages - 2);
        __syncthreads();
        if (uint32_t next = index + g.stages - 1; next < chunks) {
            loader.fetch(at.weights(free), e);
            inputs_fetch(at.inputs(free), rows, tile.rows, p.gemm.shape.inputs, next);
        }
        copy_group_commit();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            half_chunk_fragments weights;
            loader.fragments_make(weights, at.weights(at.after(free)), half);
            half_chunk_multiply<T, ROWS>(sums, weights, at.inputs(at.after(free)), tile.rows, half);
        }
    }
    sums_restore<T, FORMAT>(sums);
    epilogue.store(sums);
}

/* ---- Launching ------------------------------------------------------------------------------- */

struct launch_plan {
    uint32_t strips; /* of a block */
    uint32_t shared_bytes;
    geometry g;
};

static launch_plan plan_make(const packed_gemm &p, uint32_t strips, uint32_t chunk_bytes,
                             uint32_t room_bytes)
{
    uint32_t stage_bytes = strips * chunk_bytes + p.groups.tile_rows * sizeof(chunk_row<uint16_t>);
    uint32_t stages = min(room_bytes / stage_bytes, MAX_STAGES);
    return {strips,
            stages * stage_bytes,
            {blocks_for(p.matrix.outputs, strips * STRIP_CHANNELS), stages, stage_bytes}};
}

/* Blocks that start early crowd onto the first SMs that fall idle, and an SM can read only so fast.
 * So a step with few tiles gives each SM one block. Those of the gates and ups take just over half
 * of the shared memory, which keeps them apart, and leaves room for a block of the downs to start
 * early. Returns false if such blocks would be too large. */
static bool plan_one_wave(launch_plan &plan, const stream *stream, const packed_gemm &p,
                          uint32_t chunk_bytes, uint32_t limit_bytes)
{
    constexpr uint32_t LEAST_STAGES = 3;
    constexpr uint32_t MARGIN_BYTES = 2 << 10;
    uint32_t columns = stream->multiprocessors / p.groups.max_tiles;
    uint32_t all_strips = p.matrix.outputs / STRIP_CHANNELS;
    if (all_strips > columns * MAX_STRIPS)
        return false;
    uint32_t half = limit_bytes / 2;
    for (uint32_t bytes :
         {p.matrix.is_gated ? half + MARGIN_BYTES : half - 2 * MARGIN_BYTES, limit_bytes}) {
        plan = plan_make(p, blocks_for(all_strips, columns), chunk_bytes, bytes);
        plan.shared_bytes = bytes;
        if (plan.g.stages >= LEAST_STAGES)
            return true;
    }
    return false;
}

static launch_plan plan_choose(const stream *stream, const packed_gemm &p, uint32_t chunk_bytes,
                               uint32_t limit_bytes)
{
    constexpr uint32_t MANY_ROWS_STRIPS = 6;
    constexpr uint32_t MANY_ROWS_BYTES = 96 << 10; /* which every GPU from sm_80 has */
    constexpr uint32_t SMALL_BLOCK_BYTES = 44 << 10;
    if (p.groups.tile_rows > GROUPED_SOME_TILE_ROWS)
        return plan_make(p, MANY_ROWS_STRIPS, chunk_bytes, MANY_ROWS_BYTES);
    if (launch_plan plan; plan_one_wave(plan, stream, p, chunk_bytes, limit_bytes))
        return plan;
    return plan_make(p, p.matrix.format == FORMAT_DTYPE ? 2 : 4, chunk_bytes, SMALL_BLOCK_BYTES);
}

template <typename T, format FORMAT> static auto kernel_for(uint32_t tile_rows)
{
    if (tile_rows <= GROUPED_FEW_TILE_ROWS)
        return grouped_kernel<T, FORMAT, GROUPED_FEW_TILE_ROWS>;
    if (tile_rows <= GROUPED_SOME_TILE_ROWS)
        return grouped_kernel<T, FORMAT, GROUPED_SOME_TILE_ROWS>;
    return grouped_kernel<T, FORMAT, GROUPED_MANY_TILE_ROWS>;
}

void gemm_grouped_launch(const stream *stream, packed_gemm p)
{
    uint32_t limit_bytes = stream->shared_bytes - GROUPED_MANY_TILE_ROWS * sizeof(void *);
    with_16_bit_type(stream->dtype, [&](auto type) {
        with_strip_format(p.matrix.format, [&](auto format) {
            using T = decltype(type);
            constexpr enum format FORMAT = decltype(format)::value;
            launch_plan plan = plan_choose(
                stream, p, sizeof(typename strip_loader<T, FORMAT>::chunk), limit_bytes);
            launch(stream, kernel_for<T, FORMAT>(p.groups.tile_rows),
                   {p.groups.max_tiles * plan.g.columns, plan.strips * WARP, plan.shared_bytes,
                    limit_bytes},
                   p, plan.g);
        });
    });
}
