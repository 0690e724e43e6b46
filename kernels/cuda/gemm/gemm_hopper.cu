/* The GEMM on Hopper in the stream's dtype, plain or grouped. It gives the same bits as gemm.cu.
 *
 * The kernel is persistent: a block stays on its SM, and strides over tiles of 128 channels by up
 * to 256 rows. One producer thread fills a pipeline of stages by TMA, and each of two consumer
 * warpgroups multiplies 64 of the channels. The rows are wgmma's variable side, so an expert with
 * few rows costs little. The two blocks of a cluster share their rows by multicast. */
#include "kernels/cuda/gemm/hopper_plan.cuh"

constexpr int PRODUCER_REGISTERS = 40;
constexpr int CONSUMER_REGISTERS = 232;
/* A packed format needs the spare registers for widening. */
template <format FORMAT> using deferred_for = deferred_stores<FORMAT == FORMAT_DTYPE ? 12 : 0>;

/* One thread's position in the pipeline, whose stages follow the shared_storage. */
struct pipeline {
    const hopper_gemm &g;
    shared_storage *shared;
    uint32_t stage = 0;
    uint32_t phase = 0;

    __device__ char *bytes() const
    {
        return reinterpret_cast<char *>(shared + 1) + stage * g.stage_bytes;
    }

    __device__ void advance()
    {
        bool wraps = ++stage == g.stage_count;
        stage = wraps ? 0 : stage;
        phase ^= wraps;
    }
};

/* The block's tiles. A few tiles of rows at a time go through all channels, so their inputs stay in
 * L2 while the weights stream. */
struct tile_iterator {
    const hopper_gemm &g;
    uint32_t count = g.p.groups.tiles ? *g.p.groups.tile_count : g.row_tiles;
    uint32_t item = blockIdx.x / CLUSTER_BLOCKS;
    row_tile tile;
    uint32_t first_strip;

    __device__ row_tile plain_tile(uint32_t index) const
    {
        uint32_t multiple = row_multiple(g.p.matrix.format);
        uint32_t first_row = index * (g.tile_rows - multiple) + min(index, g.full_tiles) * multiple;
        uint32_t rows = index < g.full_tiles ? g.tile_rows : g.tile_rows - multiple;
        return {0, first_row, min(rows, g.p.gemm.rows - first_row)};
    }

    /* Moves to the next tile, and returns false if there is none. */
    __device__ bool next()
    {
        constexpr int RASTER_TILES = 8;
        if (item >= count * g.columns)
            return false;
        uint32_t raster_items = RASTER_TILES * g.columns;
        uint32_t first = item / raster_items * RASTER_TILES;
        uint32_t height = min(RASTER_TILES, count - first);
        uint32_t index = first + item % raster_items % height;
        uint32_t column = item % raster_items / height;
        tile = g.p.groups.tiles ? g.p.groups.tiles[index] : plain_tile(index);
        first_strip = (column * CLUSTER_BLOCKS + blockIdx.x % CLUSTER_BLOCKS) * STRIPS;
        item += gridDim.x / CLUSTER_BLOCKS;
        return true;
    }
};

/* ---- The producer ---------------------------------------------------------------------------- */

template <format FORMAT>
static __device__ void weights_fetch(const pipeline &at, uint32_t index, uint32_t strip,
                                     uint32_t expert, eviction e)
{
    const hopper_gemm &g = at.g;
    barrier &full = at.shared->full[at.stage];
    if constexpr (FORMAT == FORMAT_DTYPE) {
        tma_5_axes_start(at.bytes(), g.codes, {index * PANEL_SIDE, strip, expert}, full, e);
    } else {
        constexpr uint32_t ELEMENT = sizeof(uint64_t);
        uint32_t scales = chunk_scale_offset(FORMAT, g.p.matrix.group_shift, index);
        tma_start(at.bytes(), g.codes,
                  {index * (chunk_code_bytes(FORMAT) / ELEMENT), strip, expert}, full, e);
        tma_start(at.bytes() + stage_code_bytes(FORMAT), g.scales,
                  {scales / ELEMENT, strip, expert}, full, eviction_for(false));
    }
}

template <format FORMAT> static __device__ void producer_run(pipeline at)
{
    constexpr uint32_t PANELS = stage_panels(FORMAT);
    const hopper_gemm &g = at.g;
    eviction e = eviction_for(g.evicts_weights);
    for (tile_iterator tiles = {g}; tiles.next();) {
        row_tile tile = tiles.tile;
        uint32_t boxes = blocks_for(tile.rows, g.box_rows);
        uint32_t bytes = stage_code_bytes(FORMAT) + STRIPS * g.scale_bytes +
                         PANELS * boxes * g.box_rows * ROW_BYTES;
        for (uint32_t index = 0; index < g.tile_stages; index++, at.advance()) {
            barrier &full = at.shared->full[at.stage];
            barrier_wait(at.shared->empty[at.stage], at.phase ^ 1);
            barrier_expect(full, bytes);
            weights_fetch<FORMAT>(at, index, tiles.first_strip, tile.expert, e);
            for (uint32_t i = blockIdx.x % CLUSTER_BLOCKS; i < PANELS * boxes;
                 i += CLUSTER_BLOCKS) {
                uint32_t row = i / PANELS * g.box_rows;
                tma_multicast_start(
                    at.bytes() + g.inputs_at + (i % PANELS * g.tile_rows + row) * ROW_BYTES,
                    g.inputs, {(index * PANELS + i % PANELS) * PANEL_SIDE, tile.first_row + row},
                    full, CLUSTER_BLOCKS);
            }
        }
    }
}

/* ---- The consumers --------------------------------------------------------------------------- */

[[maybe_unused]] static __device__ void stage_release(const pipeline &at, uint32_t stage)
{
    if (threadIdx.x % WARP < CLUSTER_BLOCKS)
        barrier_arrive_in(at.shared->empty[stage], threadIdx.x % WARP);
}

/* Starts to multiply one panel's width of the stage. */
template <typename T, format FORMAT, int ROWS>
static __device__ __forceinline__ void panel_multiply(wgmma_sums &sums, const pipeline &at,
                                                      int index)
{
    constexpr int STEP_PACKS = 16 * sizeof(T) / sizeof(uint4);
    const hopper_gemm &g = at.g;
    const char *stage = at.bytes();
    uint32_t start = panel_offset(*stage);
    uint32_t inputs = start + (g.inputs_at + index * g.tile_rows * ROW_BYTES) / sizeof(uint4);
    uint32_t warp = warp_uniform(threadIdx.x / WARP);
    [[maybe_unused]] half_chunk_fragments weights;
    if constexpr (FORMAT != FORMAT_DTYPE)
        half_chunk_widen<T, FORMAT>(weights, stage + warp * chunk_code_bytes(FORMAT),
                                    stage + stage_code_bytes(FORMAT) + warp * g.scale_bytes,
                                    g.p.matrix.group_shift, index);
    wgmma_fence(sums);
#pragma unroll
    for (int k = 0; k < PANEL_SIDE / 16; k++) {
        uint32_t own_panel = start + warp / 4 * (sizeof(panel) / sizeof(uint4));
        if constexpr (FORMAT == FORMAT_DTYPE)
            wgmma_add<T, ROWS>(sums, own_panel + k * STEP_PACKS, inputs + k * STEP_PACKS);
        else
            wgmma_add<T, ROWS>(sums, weights[k], inputs + k * STEP_PACKS);
    }
    wgmma_commit();
}

/* One stage's wgmma runs while the next stage's starts. Each stage also stores one deferred pack of
 * the previous tile. */
template <typename T, int ROWS>
static __device__ __forceinline__ void
plain_stages_multiply(wgmma_sums &sums, pipeline &at, const deferred_for<FORMAT_DTYPE> &deferred)
{
    uint32_t previous = 0;
#pragma unroll 1
    for (uint32_t index = 0; index < at.g.tile_stages; index++, at.advance()) {
        barrier_wait(at.shared->full[at.stage], at.phase);
        panel_multiply<T, FORMAT_DTYPE, ROWS>(sums, at, 0);
        wgmma_wait<1>(sums);
        if (index > 0)
            stage_release(at, previous);
        previous = at.stage;
        deferred.issue(index, index + 1);
    }
    wgmma_wait<0>(sums);
    stage_release(at, previous);
}

/* No wgmma outlasts its iteration, or ptxas would give each size of tile its own registers for the
 * weights, and run out. While one warpgroup widens, the other keeps the tensor cores busy. */
template <typename T, format FORMAT, int ROWS>
static __device__ __forceinline__ void packed_stages_multiply(wgmma_sums &sums, pipeline &at)
{
#pragma unroll 1
    for (uint32_t index = 0; index < at.g.tile_stages; index++, at.advance()) {
        barrier_wait(at.shared->full[at.stage], at.phase);
        panel_multiply<T, FORMAT, ROWS>(sums, at, 0);
        panel_multiply<T, FORMAT, ROWS>(sums, at, 1);
        wgmma_wait<0>(sums);
        stage_release(at, at.stage);
    }
}

/* Multiplies a tile, with the smallest wgmma that holds its rows. */
template <typename T, format FORMAT, int ROWS = row_multiple(FORMAT)>
static __device__ __forceinline__ void tile_multiply(wgmma_sums &sums, pipeline &at, uint32_t rows,
                                                     const deferred_for<FORMAT> &deferred)
{
    if constexpr (ROWS < WGMMA_MAX_ROWS) {
        if (rows > ROWS)
            return tile_multiply<T, FORMAT, ROWS + row_multiple(FORMAT)>(sums, at, rows, deferred);
    }
    if constexpr (FORMAT == FORMAT_DTYPE)
        plain_stages_multiply<T, ROWS>(sums, at, deferred);
    else
        packed_stages_multiply<T, FORMAT, ROWS>(sums, at);
}

template <typename T, format FORMAT>
static __device__ __forceinline__ void consumer_run(pipeline at)
{
    deferred_for<FORMAT> deferred = {};
    for (tile_iterator tiles = {at.g}; tiles.next();) {
        strip_epilogue<T> epilogue(at.g.p, tiles.tile, tiles.first_strip + threadIdx.x / WARP);
        wgmma_sums sums = {};
        tile_multiply<T, FORMAT>(sums, at, warp_uniform(tiles.tile.rows), deferred);
        deferred.issue(at.g.tile_stages); /* those that no stage stored */
        deferred = {};
        sums_restore<T, FORMAT>(sums);
        if (epilogue.is_live())
            wgmma_store(epilogue, sums, at.shared->staged[threadIdx.x / WARPGROUP], deferred);
    }
    deferred.issue(0);
}

/* Nothing is read before pdl_wait, because the previous kernel may have unpacked the matrix. */
template <typename T, format FORMAT>
static __global__ void __launch_bounds__(THREADS, 1)
    hopper_kernel(const __grid_constant__ hopper_gemm g)
{
    if constexpr (IS_HOPPER) {
        pdl_launch_dependents();
        shared_storage *shared = dynamic_shared_aligned<shared_storage>();
        if (threadIdx.x < MAX_STAGES) {
            barrier_init(shared->full[threadIdx.x], 1);
            barrier_init(shared->empty[threadIdx.x], CLUSTER_BLOCKS * STRIPS);
        }
        if (threadIdx.x == CONSUMERS) {
            tma_map_prefetch(g.codes);
            tma_map_prefetch(g.inputs);
        }
        cluster_sync();
        pdl_wait();
        if (warp_uniform(threadIdx.x) < CONSUMERS) {
            registers_grow<CONSUMER_REGISTERS>();
            consumer_run<T, FORMAT>({g, shared});
        } else {
            registers_shrink<PRODUCER_REGISTERS>();
            if (threadIdx.x == CONSUMERS)
                producer_run<FORMAT>({g, shared});
            __syncwarp();
        }
        cluster_sync(); /* the other block may still arrive at this one's barriers */
    }
}

/* ---- Launching ------------------------------------------------------------------------------- */

/* Smaller tiles leave room for more stages of weights. Few experts have over twice the mean. */
uint32_t gemm_hopper_tile_rows(const stream *stream, const packed *matrix, uint32_t expert_rows)
{
    uint32_t rows = blocks_for(2 * expert_rows + 1, GROUPED_TILE_MULTIPLE) * GROUPED_TILE_MULTIPLE;
    return min(rows, max_tile_rows(stream, *matrix));
}

void gemm_hopper_launch(const stream *stream, packed_gemm p)
{
    hopper_gemm g = {};
    uint32_t blocks = hopper_plan(g, stream, p);
    with_16_bit_type(stream->dtype, [&](auto type) {
        with_strip_format(p.matrix.format, [&](auto format) {
            launch(stream, hopper_kernel<decltype(type), decltype(format)::value>,
                   {blocks, THREADS, stream->shared_bytes, stream->shared_bytes, CLUSTER_BLOCKS},
                   g);
        });
    });
}
