/* How the host plans a GEMM for gemm_hopper.cu: its tiles, its stages and its TMA descriptors. */
#pragma once

#include "kernels/cuda/gemm/strip.cuh"
#include "kernels/cuda/gemm/wgmma_epilogue.cuh"
#include "kernels/cuda/tma.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP;
constexpr int THREADS = CONSUMERS + WARPGROUP;
constexpr int STRIPS = CONSUMERS / WARP;
constexpr int CLUSTER_BLOCKS = 2;
constexpr int MAX_STAGES = 16;
constexpr int GROUPED_BOX_ROWS = 32;
constexpr int GROUPED_TILE_MULTIPLE = 64;
constexpr int ROW_BYTES = sizeof(panel) / PANEL_SIDE;

/* A stage holds the matrix's codes, then any scales, and then this many panels of inputs. */
__host__ __device__ constexpr uint32_t stage_panels(format format)
{
    return format == FORMAT_DTYPE ? 1 : CHUNK_INPUTS / PANEL_SIDE;
}

__host__ __device__ constexpr uint32_t stage_code_bytes(format format)
{
    return STRIPS *
           (format == FORMAT_DTYPE ? STRIP_CHANNELS * ROW_BYTES : chunk_code_bytes(format));
}

/* A tile's rows are rounded up to this. Each multiple is a copy of the main loop. */
__host__ __device__ constexpr uint32_t row_multiple(format format)
{
    return format == FORMAT_DTYPE ? 16 : 32;
}

struct hopper_gemm {
    CUtensorMap codes;
    CUtensorMap scales;
    CUtensorMap inputs;
    packed_gemm p;
    uint32_t tile_rows;
    uint32_t box_rows;   /* of the inputs, in one copy */
    uint32_t row_tiles;  /* if the GEMM is not grouped */
    uint32_t full_tiles; /* of those, the first have tile_rows, and the rest one multiple fewer */
    uint32_t columns;    /* of a cluster's channels */
    uint32_t tile_stages;
    uint32_t stage_count; /* in shared memory */
    uint32_t stage_bytes;
    uint32_t scale_bytes; /* of one strip in a stage */
    uint32_t inputs_at;   /* in a stage */
    bool evicts_weights;  /* L2 evicts them first */
};

struct alignas(panel) shared_storage {
    barrier full[MAX_STAGES];
    barrier empty[MAX_STAGES];
    staged_rows staged[CONSUMERS / WARPGROUP];
};

inline uint32_t stage_scale_bytes(const packed &m)
{
    return m.format == FORMAT_DTYPE ? 0 : chunk_scale_bytes(m.format, m.group_shift);
}

inline uint32_t stage_weight_bytes(const packed &m)
{
    return stage_code_bytes(m.format) +
           blocks_for(STRIPS * stage_scale_bytes(m), alignof(panel)) * alignof(panel);
}

inline uint32_t stage_room_bytes(const stream *stream)
{
    return stream->shared_bytes - sizeof(shared_storage) - alignof(shared_storage);
}

inline uint32_t max_tile_rows(const stream *stream, const packed &m)
{
    constexpr uint32_t LEAST_STAGES = 3;
    uint32_t input_bytes = stage_room_bytes(stream) / LEAST_STAGES - stage_weight_bytes(m);
    uint32_t rows = input_bytes / (stage_panels(m.format) * ROW_BYTES);
    return min(rows - rows % GROUPED_BOX_ROWS, WGMMA_MAX_ROWS);
}

/* For a plain GEMM: takes the size whose rounds of tiles end soonest, and evens the tiles out. */
inline void plain_tiles_plan(hopper_gemm &g, const stream *stream, uint32_t clusters)
{
    constexpr uint32_t TILE_OVERHEAD_ROWS = 32; /* what a tile costs beside its rows */
    uint32_t multiple = row_multiple(g.p.matrix.format);
    auto cost = [&](uint32_t rows) {
        uint64_t rounds =
            blocks_for(uint64_t{blocks_for(g.p.gemm.rows, rows)} * g.columns, clusters);
        return rounds * (rows + TILE_OVERHEAD_ROWS);
    };
    uint32_t best = multiple;
    for (uint32_t rows = best; rows <= max_tile_rows(stream, g.p.matrix); rows += multiple)
        best = cost(rows) < cost(best) ? rows : best;
    uint32_t multiples = blocks_for(g.p.gemm.rows, multiple);
    g.row_tiles = blocks_for(g.p.gemm.rows, best);
    g.tile_rows = blocks_for(multiples, g.row_tiles) * multiple;
    g.full_tiles = (multiples - 1) % g.row_tiles + 1;
    g.box_rows = g.tile_rows / CLUSTER_BLOCKS;
}

/* Evicting the weights first keeps the inputs and results in L2. That pays only if those are small,
 * and few tiles read the same weights. */
inline bool evicting_weights_pays(const hopper_gemm &g)
{
    return g.p.groups.tiles ? g.tile_rows <= GROUPED_TILE_MULTIPLE : g.row_tiles <= 2;
}

inline void stages_plan(hopper_gemm &g, const stream *stream)
{
    const packed &m = g.p.matrix;
    uint32_t panels = stage_panels(m.format);
    g.tile_stages = m.inputs / (panels * PANEL_SIDE);
    g.scale_bytes = stage_scale_bytes(m);
    g.inputs_at = stage_weight_bytes(m);
    g.stage_bytes = g.inputs_at + panels * g.tile_rows * ROW_BYTES;
    g.stage_count = min(stage_room_bytes(stream) / g.stage_bytes, MAX_STAGES);
}

/* For a matrix of plain rows, the two middle axes put each strip's rows in the order of
 * strip_output. */
inline bool weights_describe(hopper_gemm &g)
{
    const packed &m = g.p.matrix;
    const row_groups &groups = g.p.groups;
    tma_axis experts = {max(groups.experts, 1), 1, groups.expert_bytes};
    uint64_t strips = m.outputs / STRIP_CHANNELS;
    if (m.format == FORMAT_DTYPE) {
        uint64_t row_bytes = m.inputs * sizeof(uint16_t);
        uint64_t pair_bytes = m.is_gated ? row_bytes : 2 * row_bytes;
        return tma_describe(g.codes, g.p.gemm.matrix, sizeof(uint16_t),
                            {{m.inputs, PANEL_SIDE},
                             {8, 8, pair_bytes},
                             {2, 2, m.is_gated ? m.outputs / 2 * row_bytes : row_bytes},
                             {strips, STRIPS, 8 * pair_bytes},
                             experts});
    }
    auto describe = [&](CUtensorMap &map, const void *start, uint64_t strip_bytes, uint32_t box) {
        constexpr uint32_t ELEMENT = sizeof(uint64_t);
        return tma_describe(
            map, start, ELEMENT,
            {{strip_bytes / ELEMENT, box / ELEMENT}, {strips, STRIPS, strip_bytes}, experts});
    };
    uint32_t code_bytes = chunk_code_bytes(m.format);
    return describe(g.codes, m.codes, g.tile_stages * code_bytes, code_bytes) &&
           describe(g.scales, m.scales, STRIP_CHANNELS * packed_scale_bytes(&m), g.scale_bytes);
}

inline bool inputs_describe(hopper_gemm &g)
{
    const gemm &p = g.p.gemm;
    return tma_describe(
        g.inputs, p.input, sizeof(uint16_t),
        {{p.shape.inputs, PANEL_SIDE}, {p.rows, g.box_rows, p.shape.inputs * sizeof(uint16_t)}});
}

/* Returns the number of thread blocks. That is 0 if the driver refuses a descriptor, which makes
 * the launch fail. */
inline uint32_t hopper_plan(hopper_gemm &g, const stream *stream, const packed_gemm &p)
{
    g.p = p;
    g.columns = blocks_for(p.matrix.outputs, CLUSTER_BLOCKS * STRIPS * STRIP_CHANNELS);
    g.tile_rows = p.groups.tile_rows;
    g.box_rows = GROUPED_BOX_ROWS;
    uint32_t clusters = stream->multiprocessors / CLUSTER_BLOCKS;
    if (!p.groups.tiles)
        plain_tiles_plan(g, stream, clusters);
    g.evicts_weights = evicting_weights_pays(g);
    stages_plan(g, stream);
    if (!weights_describe(g) || !inputs_describe(g))
        return 0;
    uint32_t row_tiles = p.groups.tiles ? p.groups.max_tiles : g.row_tiles;
    return min(clusters, row_tiles * g.columns) * CLUSTER_BLOCKS;
}
