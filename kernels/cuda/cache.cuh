/* Where a token's key and value lie in the paged cache. Offsets are 64-bit. */
#pragma once

#include "kernels/cuda/kernel.cuh"

template <typename T>
__device__ inline T *cache_key(const cache &cache, const uint32_t *table, uint32_t kv_head,
                               uint32_t position)
{
    uint64_t page = uint64_t{table[position >> cache.block_shift]} * cache.kv_heads + kv_head;
    uint32_t token = position & ((1U << cache.block_shift) - 1);
    uint64_t vector = (page << (cache.block_shift + 1)) + token;
    return static_cast<T *>(cache.base) + vector * cache.head_size;
}

template <typename T> __device__ inline T *cache_value(const cache &cache, T *key)
{
    return key + (cache.head_size << cache.block_shift);
}
