/* Stores a warpgroup's sums. A warp has only 16 to 64 bytes of each row, and L2 takes such short
 * writes at half its speed or less. So the warpgroup gathers its rows in shared memory, 32 at a
 * time. */
#pragma once

#include "kernels/cuda/gemm/epilogue.cuh"
#include "kernels/cuda/gemm/wgmma.cuh"

constexpr int STAGED_ROWS = 32;
constexpr int WARPGROUP_PAIRS = WARPGROUP / WARP * STRIP_CHANNELS / 2;

/* The extra pack spreads a fragment's rows over the banks. */
template <typename Element>
using staged_row = uint4[WARPGROUP_PAIRS * sizeof(Element) / sizeof(uint4) + 1];
using staged_rows = staged_row<float2>[STAGED_ROWS];

/* A thread's packs of one tile's output lie a fixed distance apart. */
struct pack_places {
    uint4 *first;
    uint32_t stride;
    uint32_t count;
};

/* The first packs of a tile's output, which wait in registers until the next tile's main loop. The
 * tensor cores would otherwise idle for as long as L2 takes to accept them. */
template <int PACKS> struct deferred_stores {
    uint4 packs[PACKS ? PACKS : 1];
    pack_places places;

    /* Stores those of packs `first` to `end` - 1 that exist. */
    __device__ __forceinline__ void issue(uint32_t first, uint32_t end = PACKS) const
    {
#pragma unroll
        for (int i = 0; i < PACKS; i++) {
            if (i >= first && i < min(end, places.count))
                places.first[i * places.stride] = packs[i];
        }
    }
};

/* Calls make(a fragment, i) for each of the thread's elements, and then write(places, index, pack)
 * for each of its packs of the output. An index may be past `places.count`. */
template <typename Element, typename T, typename Make, typename Write>
__device__ __forceinline__ void staged_store(const strip_epilogue<T> &e, const wgmma_sums &sums,
                                             staged_rows &room, Make make, Write write)
{
    constexpr int ROW_PACKS = WARPGROUP_PAIRS * sizeof(Element) / sizeof(uint4);
    constexpr int PASS_ROWS = WARPGROUP / ROW_PACKS;
    auto *rows = reinterpret_cast<staged_row<Element> *>(room);
    uint32_t barrier_number = 1 + threadIdx.x / WARPGROUP;
    uint32_t own_row = threadIdx.x % WARPGROUP / ROW_PACKS;
    uint32_t width = e.p.matrix.outputs / 2;
    Element *start = static_cast<Element *>(e.p.gemm.output) +
                     size_t{e.tile.first_row + own_row} * width + e.pair - e.pair % WARPGROUP_PAIRS;
    pack_places places = {reinterpret_cast<uint4 *>(start) + threadIdx.x % ROW_PACKS,
                          width / WARPGROUP_PAIRS * WARPGROUP,
                          (e.tile.rows + PASS_ROWS - 1 - own_row) / PASS_ROWS};
#pragma unroll
    for (int first = 0; first < WGMMA_MAX_ROWS && first < e.tile.rows; first += STAGED_ROWS) {
        Element made[STAGED_ROWS / 4];
#pragma unroll
        for (int j = 0; j < STAGED_ROWS / 4; j++)
            made[j] = make(sums[first / 8 + j / 2], j % 2);
        named_barrier_sync<WARPGROUP>(barrier_number);
#pragma unroll
        for (int j = 0; j < STAGED_ROWS / 4; j++)
            reinterpret_cast<Element *>(
                rows[j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2])[e.pair % WARPGROUP_PAIRS] = made[j];
        named_barrier_sync<WARPGROUP>(barrier_number);
#pragma unroll
        for (int row = 0; row < STAGED_ROWS; row += PASS_ROWS)
            write(places, (first + row) / PASS_ROWS, rows[row + own_row][threadIdx.x % ROW_PACKS]);
    }
}

/* *place += addends. L2 does the addition, so the thread waits for no load. Only one thread adds to
 * a number, so the order is fixed. L2 turns subnormal numbers into zeros, which changes no sum
 * unless an addend is tiny. */
__device__ inline void floats_add(float4 *place, float4 addends)
{
    constexpr float TINY = 0x1p-100F;
    float least =
        fminf(fminf(fabsf(addends.x), fabsf(addends.y)), fminf(fabsf(addends.z), fabsf(addends.w)));
    if (least >= TINY) {
        PTX_SM90A("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                  :
                  : "l"(place), "f"(addends.x), "f"(addends.y), "f"(addends.z), "f"(addends.w)
                  : "memory");
        return;
    }
    float4 old = *place;
    *place = {old.x + addends.x, old.y + addends.y, old.z + addends.z, old.w + addends.w};
}

/* Each activation has its own copy of the code, in which no branch keeps rows from overlapping. */
template <typename T, int PACKS>
__device__ __forceinline__ void wgmma_store(const strip_epilogue<T> &e, const wgmma_sums &sums,
                                            staged_rows &room, deferred_stores<PACKS> &deferred)
{
    using fragment = float[4];
    auto store = [&](const pack_places &places, int index, uint4 pack) {
        deferred.places = places;
        if (index < PACKS)
            deferred.packs[index] = pack;
        else if (index < places.count)
            places.first[index * places.stride] = pack;
    };
    auto activated = [&](auto kind) {
        return [&e, kind](const fragment &f, int i) { return e.activated(kind, f, i); };
    };
    const packed &m = e.p.matrix;
    if (m.is_gated && m.activation == ACTIVATION_SILU) {
        staged_store<T>(e, sums, room, activated(ACTIVATION_SILU), store);
    } else if (m.is_gated && m.activation == ACTIVATION_GELU_TANH) {
        staged_store<T>(e, sums, room, activated(ACTIVATION_GELU_TANH), store);
    } else if (m.is_gated) {
        staged_store<T>(e, sums, room, activated(ACTIVATION_CLAMPED_SILU), store);
    } else if (e.p.gemm.shape.output == GEMM_STORE_DTYPE) {
        staged_store<uint32_t>(
            e, sums, room, [&](const fragment &f, int i) { return e.numbers(f, i); }, store);
    } else {
        auto write = [&](const pack_places &places, int index, uint4 pack) {
            if (e.p.gemm.shape.output != GEMM_ADD_TO_FLOAT)
                store(places, index, pack);
            else if (index < places.count)
                floats_add(reinterpret_cast<float4 *>(places.first + index * places.stride),
                           bits_as<float4>(pack));
        };
        staged_store<float2>(
            e, sums, room, [&](const fragment &f, int i) { return e.floats(f, i); }, write);
    }
}
