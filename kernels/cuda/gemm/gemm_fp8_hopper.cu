/* The FP8 GEMM on Hopper, for any number of rows. Every tile config gives the same bits.
 *
 * The kernel is persistent: a block stays on its SM, and strides over tiles of rows by strips. One
 * producer warp fills a pipeline of stages with weights, and starts before the previous kernel has
 * ended. Another fills it with inputs. The blocks of a cluster have the same rows, so each block
 * reads a share of the inputs and multicasts it. */
#include <algorithm>
#include <iterator>

#include "kernels/cuda/gemm/gemm_fp8.cuh"
#include "kernels/cuda/hopper.cuh"

constexpr int PRODUCER_REGISTERS = 40;
constexpr int CONSUMER_REGISTERS = 232;

/* A tile is ROWS by STRIPS, and a stage holds DEPTH chunks of it. */
template <int ROWS_, int STRIPS_, int DEPTH_, int STAGES_> struct config {
    static constexpr int ROWS = ROWS_, STRIPS = STRIPS_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int GROUPS = ROWS > PANEL_SIDE ? 2 : 1;            /* consumer warpgroups */
    static constexpr int PASSES = blocks_for(ROWS, GROUPS *PANEL_SIDE); /* each takes 64 rows */
    static constexpr int CONSUMERS = GROUPS * WARPGROUP;
    static constexpr int THREADS = CONSUMERS + (GROUPS == 2 ? WARPGROUP : 2 * WARP);
    static constexpr int SM_BLOCKS = ROWS < PANEL_SIDE ? 2 : 1;

    /* wgmma always reads 64 rows. Rows beyond ROWS read whatever follows, and give unused sums. */
    struct alignas(panel) stage {
        uint8_t inputs[DEPTH][ROWS * CHUNK_INPUTS];
        uint8_t weights[DEPTH][STRIPS][FP8_STRIP_BYTES];
    };
    static_assert(ROWS * CHUNK_INPUTS + sizeof(stage::weights) >= sizeof(panel));

    struct shared_storage {
        stage stages[STAGES];
        float scales[STAGES][DEPTH][STRIPS * FP8_STRIP_CHANNELS];
        barrier full[STAGES];
        barrier empty[STAGES];
    };
};

/* The grid's tiles. A cluster takes neighbouring strips, and those past the end store nothing. */
struct tiling {
    uint32_t row_tiles;
    uint32_t cluster_columns;
    uint32_t cluster_blocks;
    enum dtype dtype;
};

struct tile {
    uint32_t first_row;
    uint32_t first_strip;
};

template <typename C, typename Visit>
static __device__ void tiles_visit(const tiling &t, Visit visit)
{
    /* Row tiles whose inputs stay in L2 while the weights stream. */
    constexpr int RASTER_ROW_TILES = 8;
    uint32_t raster_items = RASTER_ROW_TILES * t.cluster_columns;
    for (uint32_t item = blockIdx.x / t.cluster_blocks; item < t.row_tiles * t.cluster_columns;
         item += gridDim.x / t.cluster_blocks) {
        uint32_t first = item / raster_items * RASTER_ROW_TILES;
        uint32_t height = min(RASTER_ROW_TILES, t.row_tiles - first);
        uint32_t column = item % raster_items / height * t.cluster_blocks;
        visit(tile{(first + item % raster_items % height) * C::ROWS,
                   (column + blockIdx.x % t.cluster_blocks) * C::STRIPS});
    }
}

/* ---- Producers ------------------------------------------------------------------------------- */

/* For each stage of a tile, calls fill(stage, its first chunk) once it is empty. */
template <typename C, typename Fill>
static __device__ void stages_fill(typename C::shared_storage &shared,
                                   pipeline_state<C::STAGES> &at, uint32_t chunks,
                                   uint32_t chunk_bytes, Fill fill)
{
    for (uint32_t chunk = 0; chunk < chunks; chunk += C::DEPTH, at.advance()) {
        barrier_wait(shared.empty[at.stage], at.phase ^ 1);
        if (threadIdx.x % WARP == 0)
            barrier_expect(shared.full[at.stage], min(C::DEPTH, chunks - chunk) * chunk_bytes);
        __syncwarp();
        fill(at.stage, chunk);
    }
}

/* A lane takes one strip of one chunk. */
template <typename C>
static __device__ void weights_load(typename C::shared_storage &shared, const packed_gemm &p,
                                    const tiling &t)
{
    constexpr uint32_t SCALE_BYTES = FP8_STRIP_CHANNELS * sizeof(float);
    const packed &m = p.matrix;
    uint32_t chunks = m.inputs / CHUNK_INPUTS;
    uint32_t strip = threadIdx.x % WARP % C::STRIPS;
    uint32_t depth = threadIdx.x % WARP / C::STRIPS;
    uint32_t chunk_bytes = C::STRIPS * (FP8_STRIP_BYTES + (scales_chunks(m) ? SCALE_BYTES : 0));
    eviction e = eviction_for(t.row_tiles <= 2);
    pipeline_state<C::STAGES> at;
    tiles_visit<C>(t, [&](tile tile) {
        uint32_t channel =
            min((tile.first_strip + strip) * FP8_STRIP_CHANNELS, m.outputs - FP8_STRIP_CHANNELS);
        const uint8_t *codes = m.codes + fp8_code_at(m, channel, 0);
        if (depth == 0)
            prefetch_start(m.scales + channel, SCALE_BYTES);
        stages_fill<C>(shared, at, chunks, chunk_bytes, [&](uint32_t stage, uint32_t first) {
            uint32_t chunk = first + depth;
            if (depth >= C::DEPTH || chunk >= chunks)
                return;
            bulk_copy_start(shared.stages[stage].weights[depth][strip],
                            codes + chunk * FP8_STRIP_BYTES, FP8_STRIP_BYTES, shared.full[stage],
                            e);
            if (scales_chunks(m))
                bulk_copy_start(shared.scales[stage][depth] + strip * FP8_STRIP_CHANNELS,
                                m.scales + size_t{chunk} * m.outputs + channel, SCALE_BYTES,
                                shared.full[stage], e);
        });
    });
}

/* A lane takes the block's share of one chunk. */
template <typename C>
static __device__ void inputs_load(typename C::shared_storage &shared, const fp8_inputs &inputs,
                                   const tiling &t)
{
    uint32_t chunks = inputs.width / CHUNK_INPUTS;
    uint32_t depth = threadIdx.x % WARP;
    eviction e = eviction_for(false);
    pipeline_state<C::STAGES> at;
    tiles_visit<C>(t, [&](tile tile) {
        uint32_t rows = min(C::ROWS, fp8_padded_rows(inputs) - tile.first_row);
        uint32_t bytes = rows * CHUNK_INPUTS / t.cluster_blocks;
        uint32_t offset = blockIdx.x % t.cluster_blocks * bytes;
        stages_fill<C>(shared, at, chunks, rows * CHUNK_INPUTS,
                       [&](uint32_t stage, uint32_t first) {
                           if (depth >= C::DEPTH || first + depth >= chunks)
                               return;
                           uint8_t *target = shared.stages[stage].inputs[depth] + offset;
                           const uint8_t *source =
                               fp8_input_rows(inputs, first + depth, tile.first_row) + offset;
                           if (t.cluster_blocks == 1)
                               bulk_copy_start(target, source, bytes, shared.full[stage], e);
                           else
                               bulk_multicast_start(target, source, bytes, shared.full[stage],
                                                    t.cluster_blocks);
                       });
    });
}

/* ---- Consumers ------------------------------------------------------------------------------- */

/* Sums each chunk of a stage separately, for the 64 rows at `inputs`. `inputs` and `weights` are
 * panel offsets. */
template <typename C>
static __device__ void stage_multiply(fp8_sums<C::STRIPS> (&chunks)[C::DEPTH], uint32_t inputs,
                                      uint32_t weights)
{
    constexpr int ROW_PACKS = CHUNK_INPUTS / sizeof(uint4);
#pragma unroll
    for (int d = 1; d < C::DEPTH; d++)
        accumulators_fence(chunks[d].at);
    wgmma_fence(chunks[0].at);
#pragma unroll
    for (int k = 0; k < ROW_PACKS; k += 2) {
#pragma unroll
        for (int d = 0; d < C::DEPTH; d++)
            wgmma_fp8_start(chunks[d].at, inputs + d * C::ROWS * ROW_PACKS + k,
                            weights + d * C::STRIPS * FP8_STRIP_CHANNELS * ROW_PACKS + k, k > 0);
    }
    wgmma_commit();
    wgmma_wait<0>(chunks[0].at);
#pragma unroll
    for (int d = 1; d < C::DEPTH; d++)
        accumulators_fence(chunks[d].at);
}

template <typename C>
static __device__ void consumer_run(typename C::shared_storage &shared, const packed_gemm &p,
                                    const tiling &t)
{
    constexpr int STAGE_PACKS = sizeof(typename C::stage) / sizeof(uint4);
    constexpr int PASS_PACKS = C::GROUPS * sizeof(panel) / sizeof(uint4);
    uint32_t chunk_count = p.matrix.inputs / CHUNK_INPUTS;
    uint32_t inputs =
        panel_offset(shared.stages[0].inputs[0][threadIdx.x / WARPGROUP * sizeof(panel)]);
    uint32_t weights = panel_offset(shared.stages[0].weights);
    pipeline_state<C::STAGES> at;
    tiles_visit<C>(t, [&](tile tile) {
        fp8_sums<C::STRIPS> totals[C::PASSES];
        fp8_sums<C::STRIPS> chunks[C::DEPTH];
        for (uint32_t first = 0; first < chunk_count; first += C::DEPTH, at.advance()) {
            barrier_wait(shared.full[at.stage], at.phase);
#pragma unroll
            for (int pass = 0; pass < C::PASSES; pass++) {
                stage_multiply<C>(chunks, inputs + at.stage * STAGE_PACKS + pass * PASS_PACKS,
                                  weights + at.stage * STAGE_PACKS);
#pragma unroll
                for (int d = 0; d < C::DEPTH; d++) {
                    if (d == 0 || first + d < chunk_count)
                        chunk_add(totals[pass], chunks[d], scales_chunks(p.matrix),
                                  shared.scales[at.stage][d]);
                }
            }
            __syncwarp();
            if (threadIdx.x % WARP < t.cluster_blocks)
                barrier_arrive_in(shared.empty[at.stage], threadIdx.x % WARP);
        }
#pragma unroll
        for (int pass = 0; pass < C::PASSES; pass++) {
            uint32_t row = pass * C::GROUPS * PANEL_SIDE + threadIdx.x / WARP * WARP_ROWS;
            if (row < C::ROWS && tile.first_row + row < p.inputs.rows)
                fp8_epilogue<C::STRIPS>{totals[pass], p, tile.first_row + row, tile.first_strip}
                    .run(t.dtype);
        }
    });
}

template <typename C>
static __global__ void __launch_bounds__(C::THREADS, C::SM_BLOCKS)
    fp8_hopper_kernel(const __grid_constant__ packed_gemm p, const tiling t)
{
    if constexpr (IS_HOPPER) {
        pdl_launch_dependents();
        auto &shared = *dynamic_shared_aligned<typename C::shared_storage>();
        if (threadIdx.x < C::STAGES) {
            barrier_init(shared.full[threadIdx.x], 2);
            barrier_init(shared.empty[threadIdx.x], t.cluster_blocks * C::CONSUMERS / WARP);
        }
        cluster_sync();
        uint32_t warp = warp_uniform(threadIdx.x / WARP);
        if (warp < C::CONSUMERS / WARP) {
            if constexpr (C::GROUPS == 2)
                registers_grow<CONSUMER_REGISTERS>();
            pdl_wait();
            consumer_run<C>(shared, p, t);
        } else {
            if constexpr (C::GROUPS == 2)
                registers_shrink<PRODUCER_REGISTERS>();
            if (warp == C::CONSUMERS / WARP)
                weights_load<C>(shared, p, t);
            pdl_wait();
            if (warp == C::CONSUMERS / WARP + 1)
                inputs_load<C>(shared, p.inputs, t);
        }
        if (t.cluster_blocks > 1) /* the others may still arrive at this block's barriers */
            cluster_sync();
    }
}

/* ---- Choosing a config ----------------------------------------------------------------------- */

struct choice {
    void (*kernel)(packed_gemm, tiling);
    grid size;
    tiling tiles;
    uint32_t cost;
};

/* A tile takes about `tile_cost`, in any unit, whatever else the GPU does. */
template <typename C>
static choice choice_of(const stream *stream, const packed_gemm &p, uint32_t tile_cost,
                        uint32_t cluster_blocks)
{
    /* A cluster lies within one GPC, whose number of SMs four may not divide. */
    uint32_t multiprocessors = stream->multiprocessors * (cluster_blocks == 4 ? 7 : 8) / 8;
    tiling t = {blocks_for(p.inputs.rows, C::ROWS),
                blocks_for(p.matrix.outputs, cluster_blocks * C::STRIPS * FP8_STRIP_CHANNELS),
                cluster_blocks, stream->dtype};
    uint32_t items = t.row_tiles * t.cluster_columns;
    uint32_t rounds = blocks_for(items, max(C::SM_BLOCKS * multiprocessors / cluster_blocks, 1));
    size_t bytes = sizeof(typename C::shared_storage) + alignof(typename C::shared_storage);
    return {fp8_hopper_kernel<C>,
            {blocks_for(items, rounds) * cluster_blocks, C::THREADS, bytes, bytes, cluster_blocks},
            t,
            rounds * tile_cost};
}

/* Larger clusters read the inputs less often, which is free unless it takes another round. */
template <typename C>
static choice choice_of(const stream *stream, const packed_gemm &p, uint32_t tile_cost)
{
    choice pairs = choice_of<C>(stream, p, tile_cost, 2);
    choice fours = choice_of<C>(stream, p, tile_cost, 4);
    return fours.cost == pairs.cost ? fours : pairs;
}

static choice choose(const stream *stream, const packed_gemm &p)
{
    /* A long row gains from a deeper pipeline, which also keeps two blocks from sharing an SM. */
    bool is_long = p.matrix.inputs > 2 * p.matrix.outputs &&
                   p.matrix.outputs <= stream->multiprocessors * FP8_STRIP_CHANNELS;
    if (p.inputs.rows <= 8 && is_long)
        return choice_of<config<8, 1, 4, 7>>(stream, p, 1, 1);
    if (p.inputs.rows <= 8)
        return choice_of<config<8, 1, 4, 5>>(stream, p, 1, 1);
    if (p.inputs.rows <= 32)
        return choice_of<config<32, 1, 4, 3>>(stream, p, 1);
    const choice choices[] = {
        choice_of<config<64, 2, 2, 6>>(stream, p, 32),
        choice_of<config<128, 2, 2, 4>>(stream, p, 43),
        choice_of<config<128, 3, 1, 7>>(stream, p, 53),
        choice_of<config<128, 4, 1, 6>>(stream, p, 66),
        choice_of<config<256, 3, 1, 5>>(stream, p, 94),
        choice_of<config<256, 4, 1, 4>>(stream, p, 115),
    };
    return *std::min_element(std::begin(choices), std::end(choices),
                             [](const choice &a, const choice &b) { return a.cost < b.cost; });
}

void gemm_fp8_hopper_launch(const stream *stream, packed_gemm p)
{
    choice chosen = choose(stream, p);
    launch(stream, chosen.kernel, chosen.size, p, chosen.tiles);
}
