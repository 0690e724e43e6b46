/* One thread block sorts a step's picks by expert, and cuts each expert's rows into tiles. */
#pragma once

#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/kernel.cuh"

constexpr int GROUP_THREADS = MAX_EXPERTS; /* thread e counts for expert e */

/* Returns the sum of the earlier threads' values, and sets `total` to the sum of all. */
__device__ inline uint64_t block_scan(uint64_t own, uint64_t &total)
{
    __shared__ uint64_t warp_totals[GROUP_THREADS / WARP];
    uint32_t lane = threadIdx.x % WARP;
    uint64_t sum = own;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane >= distance ? earlier : 0;
    }
    if (lane == WARP - 1)
        warp_totals[threadIdx.x / WARP] = sum;
    __syncthreads();
    total = 0;
#pragma unroll
    for (int warp = 0; warp < GROUP_THREADS / WARP; warp++) {
        total += warp_totals[warp];
        sum += warp < threadIdx.x / WARP ? warp_totals[warp] : 0;
    }
    return sum - own;
}

/* Calls use(index, expert) for each pick, with several loads in flight. */
template <typename Use>
__device__ inline void picks_visit(const router &r, const uint32_t *experts, Use use)
{
    constexpr int AT_ONCE = 8;
    uint32_t count = r.rows * r.routing.picks;
    for (uint32_t first = threadIdx.x; first < count; first += AT_ONCE * GROUP_THREADS) {
        uint32_t loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            loaded[i] = experts[min(first + i * GROUP_THREADS, count - 1)];
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i * GROUP_THREADS < count; i++)
            use(first + i * GROUP_THREADS, loaded[i]);
    }
}

/* A tile of very few rows still reads all its weights, so an expert's tiles are about equal. */
__device__ inline uint32_t tile_size(uint32_t rows, uint32_t tiles, uint32_t most_rows)
{
    constexpr uint32_t MULTIPLE = 32;
    return tiles > 1 ? min(blocks_for(rows, tiles * MULTIPLE) * MULTIPLE, most_rows) : most_rows;
}

/* `experts` has each pick's expert. The block need not have synchronized since it wrote them. */
__device__ inline void picks_group(const router &r, const uint32_t *experts)
{
    __shared__ uint32_t counts[MAX_EXPERTS];
    const routes &routes = r.routes;
    counts[threadIdx.x] = 0;
    __syncthreads();
    picks_visit(r, experts, [&](uint32_t, uint32_t expert) {
        if (expert != NO_EXPERT)
            atomicAdd(&counts[expert], 1);
    });
    __syncthreads();

    /* One scan adds the rows in its low half, and the tiles in its high half. */
    uint32_t rows = counts[threadIdx.x];
    uint32_t tiles = blocks_for(rows, r.tile_rows);
    uint64_t total;
    uint64_t before = block_scan(uint64_t{tiles} << 32 | rows, total);
    uint32_t first_row = before;
    uint32_t tile_count = total >> 32;
    uint32_t size = tile_size(rows, tiles, r.tile_rows);
    for (uint32_t done = 0, tile = before >> 32; done < rows; done += size)
        routes.tiles[tile++] = {threadIdx.x, first_row + done, min(size, rows - done)};
    for (uint32_t tile = tile_count + threadIdx.x; tile < r.max_tiles; tile += GROUP_THREADS)
        routes.tiles[tile] = {};
    counts[threadIdx.x] = first_row;
    uint32_t experts_read = __syncthreads_count(rows > 0);

    picks_visit(r, experts, [&](uint32_t index, uint32_t expert) {
        uint32_t place = expert == NO_EXPERT ? 0 : atomicAdd(&counts[expert], 1);
        routes.places[index] = place;
        if (expert != NO_EXPERT)
            routes.sources[place] = index / r.routing.picks;
    });
    if (threadIdx.x == 0) {
        routes.counts->tiles = tile_count;
        atomicAdd(&routes.counts->experts_read, experts_read);
    }
}

/* The same by one warp, for a step of one row. Its picks are distinct, so each is a tile. */
__device__ inline void lone_row_group(const router &r, const uint32_t *experts)
{
    uint32_t pick = threadIdx.x;
    if (pick >= r.routing.picks)
        return;
    bool is_live = experts[pick] != NO_EXPERT;
    r.routes.tiles[pick] = {experts[pick], pick, is_live};
    r.routes.places[pick] = pick;
    r.routes.sources[pick] = 0;
    if (pick > 0)
        return;
    r.routes.counts->tiles = is_live ? r.routing.picks : 0;
    atomicAdd(&r.routes.counts->experts_read, is_live ? r.routing.picks : 0);
}
