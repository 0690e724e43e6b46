/* Kernels that only move data: weights into their padded matrices, KV blocks to and from swap, and
 * a plain read for timing. */
#include <algorithm>

#include "kernels/cuda/kernel.cuh"
#include "kernels/cuda/transfer.h"
#include "kernels/draw.h"

constexpr int THREADS = 256;
constexpr uint32_t COPIES_AT_ONCE = 64;
constexpr int READS_AT_ONCE = 8;
constexpr uint32_t RARE_BITS = 0x9E3779B9;

/* The write changes nothing, but stops the compiler from removing the loads. */
static __global__ void __launch_bounds__(THREADS) read_kernel(uint4 *memory, uint64_t count)
{
    kernel_begin();
    uint64_t first = uint64_t{blockIdx.x} * THREADS * READS_AT_ONCE + threadIdx.x;
    uint32_t mixed = 0;
#pragma unroll
    for (int i = 0; i < READS_AT_ONCE; i++) {
        uint4 bits = memory[min(first + i * THREADS, count - 1)];
        mixed += bits.x ^ bits.y ^ bits.z ^ bits.w;
    }
    if (mixed == RARE_BITS)
        atomicOr(&memory->x, 0U);
}

void read_launch(const stream *stream, void *memory, uint64_t bytes)
{
    uint64_t count = bytes / sizeof(uint4);
    launch(stream, read_kernel, {blocks_for(count, THREADS * READS_AT_ONCE), THREADS},
           static_cast<uint4 *>(memory), count);
}

template <typename Source, typename Target> static __global__ void conversion_kernel(conversion c)
{
    kernel_begin();
    uint32_t i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= c.count)
        return;
    uint64_t row = (c.first + i) / c.columns;
    uint64_t column = (c.first + i) % c.columns;
    uint64_t element = c.origin + row * c.stride + column;
    Source value = c.source
                       ? static_cast<const Source *>(c.source)[i]
                       : static_cast<Source>(c.center + c.spread * draw_signed(c.seed, element));
    static_cast<Target *>(c.target)[row * c.width + column] =
        static_cast<Target>(static_cast<float>(value));
}

void conversion_launch(const stream *stream, conversion conversion)
{
    with_type(conversion.source_dtype, [&](auto source) {
        with_type(conversion.target_dtype, [&](auto target) {
            launch(stream, conversion_kernel<decltype(source), decltype(target)>,
                   {blocks_for(conversion.count, THREADS), THREADS}, conversion);
        });
    });
}

void random_launch(const stream *stream, void *target, uint32_t count, float spread)
{
    conversion_launch(stream, {nullptr, target, DTYPE_FLOAT32, stream->dtype, 0, count, count,
                               count, count, 0, spread, count, 0});
}

struct copy_list {
    plan_copy at[COPIES_AT_ONCE];
    uint32_t count;
};

/* A thread moves the same 16 bytes of every block, so copies that share a block stay in order. */
static __global__ void swap_kernel(kv_pool pool, const __grid_constant__ copy_list copies)
{
    kernel_begin();
    uint64_t offset = (blockIdx.x * THREADS + threadIdx.x) * sizeof(uint4);
    if (offset >= pool.block_bytes)
        return;
    char *blocks = pool.blocks + blockIdx.y * pool.plane_bytes + offset;
    char *swap = pool.swap + blockIdx.y * pool.block_bytes + offset;
    for (uint32_t i = 0; i < copies.count; i++) {
        plan_copy copy = copies.at[i];
        auto *device = reinterpret_cast<uint4 *>(blocks + copy.block * pool.block_bytes);
        auto *host = reinterpret_cast<uint4 *>(swap + copy.swap_block * pool.block_bytes *
                                                          pool.layout.planes);
        if (copy.to_swap)
            *host = *device;
        else
            *device = *host;
    }
}

void swap_launch(const stream *stream, kv_pool pool, const plan_copy *copies, uint32_t count)
{
    dim3 blocks(blocks_for(pool.block_bytes, THREADS * sizeof(uint4)), pool.layout.planes);
    for (uint32_t first = 0; first < count; first += COPIES_AT_ONCE) {
        copy_list list = {};
        list.count = std::min(count - first, COPIES_AT_ONCE);
        std::copy_n(copies + first, list.count, list.at);
        launch(stream, swap_kernel, {blocks, THREADS}, pool, list);
    }
}
