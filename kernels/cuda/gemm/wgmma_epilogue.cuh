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

/* Calls make(a fragment, i) for each of the thread's elements, and then write(place, pack) for each
 * of its packs of the output. */
template <typename Element, typename T, typename Make, typename Write>
__device__ __forceinline__ void staged_store(const strip_epilogue<T> &e, const wgmma_sums &sums,
                                             staged_rows &room, Make make, Write write)
{
    constexpr int ROW_PACKS = WARPGROUP_PAIRS * sizeof(Element) / sizeof(uint4);
    auto *rows = reinterpret_cast<staged_row<Element> *>(room);
    uint32_t barrier_number = 1 + threadIdx.x / WARPGROUP;
    uint32_t own_row = threadIdx.x % WARPGROUP / ROW_PACKS;
    uint32_t width = e.p.matrix.outputs / 2;
    Element *start = static_cast<Element *>(e.p.gemm.output) +
                     size_t{e.tile.first_row + own_row} * width + e.pair - e.pair % WARPGROUP_PAIRS;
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
        for (int row = 0; row < STAGED_ROWS; row += WARPGROUP / ROW_PACKS) {
            uint4 pack = rows[row + own_row][threadIdx.x % ROW_PACKS];
            if (first + row + own_row < e.tile.rows)
                write(reinterpret_cast<uint4 *>(start + (first + row) * width) +
                          threadIdx.x % ROW_PACKS,
                      pack);
        }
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
template <typename T>
__device__ __forceinline__ void wgmma_store(const strip_epilogue<T> &e, const wgmma_sums &sums,
                                            staged_rows &room)
{
    using fragment = float[4];
    auto store = [](uint4 *place, uint4 pack) { *place = pack; };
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
        auto write = [&](uint4 *place, uint4 pack) {
            if (e.p.gemm.shape.output == GEMM_ADD_TO_FLOAT)
                floats_add(reinterpret_cast<float4 *>(place), bits_as<float4>(pack));
            else
                *place = pack;
        };
        staged_store<float2>(
            e, sums, room, [&](const fragment &f, int i) { return e.floats(f, i); }, write);
    }
}
