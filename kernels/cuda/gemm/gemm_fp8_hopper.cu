/* The FP8 product on Hopper, for any number of rows. Every form of tile gives the same bits.
 *
 * A block stays on its SM, and takes every so many tiles of rows by sheets. One warp fills a ring
 * of stages with weights, and starts before the previous kernel has ended. Another fills it with
 * inputs. The blocks of a cluster have the same rows, so each reads a share of those for all. */
#include <algorithm>
#include <iterator>

#include "kernels/cuda/gemm/gemm_fp8.cuh"
#include "kernels/cuda/hopper.cuh"

constexpr int LOADER_REGISTERS = 40;
constexpr int WORKER_REGISTERS = 232;

/* A tile is ROWS by SHEETS, and a stage holds DEPTH chunks of it. */
template <int ROWS_, int SHEETS_, int DEPTH_, int STAGES_> struct form {
    static constexpr int ROWS = ROWS_, SHEETS = SHEETS_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int GROUPS = ROWS > PANEL_SIDE ? 2 : 1;           /* of workers */
    static constexpr int TURNS = blocks_for(ROWS, GROUPS *PANEL_SIDE); /* each takes 64 rows */
    static constexpr int WORKERS = GROUPS * WARPGROUP;
    static constexpr int THREADS = WORKERS + (GROUPS == 2 ? WARPGROUP : 2 * WARP);
    static constexpr int SM_BLOCKS = ROWS < PANEL_SIDE ? 2 : 1;

    /* wgmma always reads 64 rows. Any beyond ROWS are whatever follows, and give unused sums. */
    struct alignas(panel) stage {
        uint8_t inputs[DEPTH][ROWS * CHUNK_INPUTS];
        uint8_t weights[DEPTH][SHEETS][SHEET_BYTES];
    };
    static_assert(ROWS * CHUNK_INPUTS + sizeof(stage::weights) >= sizeof(panel));

    struct ring {
        stage stages[STAGES];
        float scales[STAGES][DEPTH][SHEETS * SHEET_LINES];
        barrier filled[STAGES];
        barrier emptied[STAGES];
    };
};

/* The grid's tiles. A cluster takes neighbouring sheets, and those past the end are spare. */
struct tiling {
    uint32_t row_tiles;
    uint32_t cluster_columns;
    uint32_t cluster_blocks;
    enum dtype dtype;
};

struct tile {
    uint32_t first_row;
    uint32_t first_sheet;
};

template <typename F, typename Visit>
static __device__ void tiles_visit(const tiling &t, Visit visit)
{
    constexpr int BAND_ROW_TILES = 8; /* whose inputs stay in L2 while the weights go by */
    uint32_t band_items = BAND_ROW_TILES * t.cluster_columns;
    for (uint32_t item = blockIdx.x / t.cluster_blocks; item < t.row_tiles * t.cluster_columns;
         item += gridDim.x / t.cluster_blocks) {
        uint32_t first = item / band_items * BAND_ROW_TILES;
        uint32_t height = min(BAND_ROW_TILES, t.row_tiles - first);
        uint32_t column = item % band_items / height * t.cluster_blocks;
        visit(tile{(first + item % band_items % height) * F::ROWS,
                   (column + blockIdx.x % t.cluster_blocks) * F::SHEETS});
    }
}

/* ---- Loaders -------------------------------------------------------------------------------- */

/* For each stage of a tile, calls fill(stage, its first chunk) once it is empty. */
template <typename F, typename Fill>
static __device__ void stages_fill(typename F::ring &r, cursor<F::STAGES> &at, uint32_t chunks,
                                   uint32_t chunk_bytes, Fill fill)
{
    for (uint32_t chunk = 0; chunk < chunks; chunk += F::DEPTH, at.advance()) {
        barrier_wait(r.emptied[at.stage], at.lap ^ 1);
        if (threadIdx.x % WARP == 0)
            barrier_expect(r.filled[at.stage], min(F::DEPTH, chunks - chunk) * chunk_bytes);
        __syncwarp();
        fill(at.stage, chunk);
    }
}

/* A lane takes one sheet of one chunk. */
template <typename F>
static __device__ void weights_load(typename F::ring &r, const packed_gemm &p, const tiling &t)
{
    constexpr uint32_t SCALE_BYTES = SHEET_LINES * sizeof(float);
    const packed &m = p.matrix;
    uint32_t chunks = m.inputs / CHUNK_INPUTS;
    uint32_t sheet = threadIdx.x % WARP % F::SHEETS;
    uint32_t depth = threadIdx.x % WARP / F::SHEETS;
    uint32_t chunk_bytes = F::SHEETS * (SHEET_BYTES + (scales_chunks(m) ? SCALE_BYTES : 0));
    eviction e = eviction_for(t.row_tiles <= 2);
    cursor<F::STAGES> at;
    tiles_visit<F>(t, [&](tile tile) {
        uint32_t line = min((tile.first_sheet + sheet) * SHEET_LINES, m.outputs - SHEET_LINES);
        const uint8_t *codes = m.codes + fp8_code_at(m, line, 0);
        if (depth == 0)
            prefetch_start(m.scales + line, SCALE_BYTES);
        stages_fill<F>(r, at, chunks, chunk_bytes, [&](uint32_t stage, uint32_t first) {
            uint32_t chunk = first + depth;
            if (depth >= F::DEPTH || chunk >= chunks)
                return;
            bulk_copy_start(r.stages[stage].weights[depth][sheet], codes + chunk * SHEET_BYTES,
                            SHEET_BYTES, r.filled[stage], e);
            if (scales_chunks(m))
                bulk_copy_start(r.scales[stage][depth] + sheet * SHEET_LINES,
                                m.scales + size_t{chunk} * m.outputs + line, SCALE_BYTES,
                                r.filled[stage], e);
        });
    });
}

/* A lane takes the block's share of one chunk. */
template <typename F>
static __device__ void inputs_load(typename F::ring &r, const fp8_inputs &inputs, const tiling &t)
{
    uint32_t chunks = inputs.width / CHUNK_INPUTS;
    uint32_t depth = threadIdx.x % WARP;
    eviction e = eviction_for(false);
    cursor<F::STAGES> at;
    tiles_visit<F>(t, [&](tile tile) {
        uint32_t rows = min(F::ROWS, fp8_padded_rows(inputs) - tile.first_row);
        uint32_t bytes = rows * CHUNK_INPUTS / t.cluster_blocks;
        uint32_t offset = blockIdx.x % t.cluster_blocks * bytes;
        stages_fill<F>(r, at, chunks, rows * CHUNK_INPUTS, [&](uint32_t stage, uint32_t first) {
            if (depth >= F::DEPTH || first + depth >= chunks)
                return;
            uint8_t *target = r.stages[stage].inputs[depth] + offset;
            const uint8_t *source = fp8_input_rows(inputs, first + depth, tile.first_row) + offset;
            if (t.cluster_blocks == 1)
                bulk_copy_start(target, source, bytes, r.filled[stage], e);
            else
                bulk_share_start(target, source, bytes, r.filled[stage], t.cluster_blocks);
        });
    });
}

/* ---- Workers -------------------------------------------------------------------------------- */

/* Sums each chunk of a stage alone, for the 64 rows at `inputs`. Both are places of panels. */
template <typename F>
static __device__ void stage_multiply(fp8_sums<F::SHEETS> (&chunks)[F::DEPTH], uint32_t inputs,
                                      uint32_t weights)
{
    constexpr int ROW_PACKS = CHUNK_INPUTS / sizeof(uint4);
#pragma unroll
    for (int d = 1; d < F::DEPTH; d++)
        sums_pin(chunks[d].at);
    gemms_open(chunks[0].at);
#pragma unroll
    for (int k = 0; k < ROW_PACKS; k += 2) {
#pragma unroll
        for (int d = 0; d < F::DEPTH; d++)
            fp8_gemm_start(chunks[d].at, inputs + d * F::ROWS * ROW_PACKS + k,
                           weights + d * F::SHEETS * SHEET_LINES * ROW_PACKS + k, k > 0);
    }
    gemms_close();
    gemms_wait<0>(chunks[0].at);
#pragma unroll
    for (int d = 1; d < F::DEPTH; d++)
        sums_pin(chunks[d].at);
}

template <typename F>
static __device__ void worker_run(typename F::ring &r, const packed_gemm &p, const tiling &t)
{
    constexpr int STAGE_PACKS = sizeof(typename F::stage) / sizeof(uint4);
    constexpr int TURN_PACKS = F::GROUPS * sizeof(panel) / sizeof(uint4);
    uint32_t chunk_count = p.matrix.inputs / CHUNK_INPUTS;
    uint32_t inputs = panel_place(r.stages[0].inputs[0][threadIdx.x / WARPGROUP * sizeof(panel)]);
    uint32_t weights = panel_place(r.stages[0].weights);
    cursor<F::STAGES> at;
    tiles_visit<F>(t, [&](tile tile) {
        fp8_sums<F::SHEETS> totals[F::TURNS];
        fp8_sums<F::SHEETS> chunks[F::DEPTH];
        for (uint32_t first = 0; first < chunk_count; first += F::DEPTH, at.advance()) {
            barrier_wait(r.filled[at.stage], at.lap);
#pragma unroll
            for (int turn = 0; turn < F::TURNS; turn++) {
                stage_multiply<F>(chunks, inputs + at.stage * STAGE_PACKS + turn * TURN_PACKS,
                                  weights + at.stage * STAGE_PACKS);
#pragma unroll
                for (int d = 0; d < F::DEPTH; d++) {
                    if (d == 0 || first + d < chunk_count)
                        chunk_add(totals[turn], chunks[d], scales_chunks(p.matrix),
                                  r.scales[at.stage][d]);
                }
            }
            __syncwarp();
            if (threadIdx.x % WARP < t.cluster_blocks)
                barrier_arrive_in(r.emptied[at.stage], threadIdx.x % WARP);
        }
#pragma unroll
        for (int turn = 0; turn < F::TURNS; turn++) {
            uint32_t row = turn * F::GROUPS * PANEL_SIDE + threadIdx.x / WARP * WARP_ROWS;
            if (row < F::ROWS && tile.first_row + row < p.inputs.rows)
                fp8_ending<F::SHEETS>{totals[turn], p, tile.first_row + row, tile.first_sheet}.run(
                    t.dtype);
        }
    });
}

template <typename F>
static __global__ void __launch_bounds__(F::THREADS, F::SM_BLOCKS)
    fp8_hopper_kernel(const __grid_constant__ packed_gemm p, const tiling t)
{
    if constexpr (IS_HOPPER) {
        next_kernel_release();
        auto &r = *dynamic_shared_aligned<typename F::ring>();
        if (threadIdx.x < F::STAGES) {
            barrier_init(r.filled[threadIdx.x], 2);
            barrier_init(r.emptied[threadIdx.x], t.cluster_blocks * F::WORKERS / WARP);
        }
        cluster_wait();
        uint32_t warp = warp_uniform(threadIdx.x / WARP);
        if (warp < F::WORKERS / WARP) {
            if constexpr (F::GROUPS == 2)
                registers_grow<WORKER_REGISTERS>();
            previous_kernel_wait();
            worker_run<F>(r, p, t);
        } else {
            if constexpr (F::GROUPS == 2)
                registers_shrink<LOADER_REGISTERS>();
            if (warp == F::WORKERS / WARP)
                weights_load<F>(r, p, t);
            previous_kernel_wait();
            if (warp == F::WORKERS / WARP + 1)
                inputs_load<F>(r, p.inputs, t);
        }
        if (t.cluster_blocks > 1) /* the others may still arrive at this block's barriers */
            cluster_wait();
    }
}

/* ---- Choosing a form ------------------------------------------------------------------------ */

struct choice {
    void (*kernel)(packed_gemm, tiling);
    grid size;
    tiling tiles;
    uint32_t cost;
};

/* A tile takes about `tile_cost`, in any unit, whatever else the GPU does. */
template <typename F>
static choice choice_of(const stream *stream, const packed_gemm &p, uint32_t tile_cost,
                        uint32_t cluster_blocks)
{
    /* A cluster lies within one of the GPU's groups of SMs, which four does not divide. */
    uint32_t multiprocessors = stream->multiprocessors * (cluster_blocks == 4 ? 7 : 8) / 8;
    tiling t = {blocks_for(p.inputs.rows, F::ROWS),
                blocks_for(p.matrix.outputs, cluster_blocks * F::SHEETS * SHEET_LINES),
                cluster_blocks, stream->dtype};
    uint32_t items = t.row_tiles * t.cluster_columns;
    uint32_t rounds = blocks_for(items, max(F::SM_BLOCKS * multiprocessors / cluster_blocks, 1));
    size_t bytes = sizeof(typename F::ring) + alignof(typename F::ring);
    return {fp8_hopper_kernel<F>,
            {blocks_for(items, rounds) * cluster_blocks, F::THREADS, bytes, bytes, cluster_blocks},
            t,
            rounds * tile_cost};
}

/* Larger clusters read the inputs less often, which is free unless it takes another round. */
template <typename F>
static choice choice_of(const stream *stream, const packed_gemm &p, uint32_t tile_cost)
{
    choice pairs = choice_of<F>(stream, p, tile_cost, 2);
    choice fours = choice_of<F>(stream, p, tile_cost, 4);
    return fours.cost == pairs.cost ? fours : pairs;
}

static choice choose(const stream *stream, const packed_gemm &p)
{
    /* A long row gains from a deeper ring, which also keeps two blocks from sharing an SM. */
    bool is_long = p.matrix.inputs > 2 * p.matrix.outputs &&
                   p.matrix.outputs <= stream->multiprocessors * SHEET_LINES;
    if (p.inputs.rows <= 8 && is_long)
        return choice_of<form<8, 1, 4, 7>>(stream, p, 1, 1);
    if (p.inputs.rows <= 8)
        return choice_of<form<8, 1, 4, 5>>(stream, p, 1, 1);
    if (p.inputs.rows <= 32)
        return choice_of<form<32, 1, 4, 3>>(stream, p, 1);
    const choice choices[] = {
        choice_of<form<64, 2, 2, 6>>(stream, p, 32),  choice_of<form<128, 2, 2, 4>>(stream, p, 43),
        choice_of<form<128, 3, 1, 7>>(stream, p, 53), choice_of<form<128, 4, 1, 6>>(stream, p, 66),
        choice_of<form<256, 3, 1, 5>>(stream, p, 94), choice_of<form<256, 4, 1, 4>>(stream, p, 115),
    };
    return *std::min_element(std::begin(choices), std::end(choices),
                             [](const choice &a, const choice &b) { return a.cost < b.cost; });
}

void gemm_fp8_hopper_launch(const stream *stream, packed_gemm p)
{
    choice chosen = choose(stream, p);
    launch(stream, chosen.kernel, chosen.size, p, chosen.tiles);
}
