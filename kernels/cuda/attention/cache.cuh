/* Where a token's key and value lie in the paged cache. Offsets are 64-bit. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/kernel.cuh"

__device__ inline uint8_t *cache_block(const cache &cache, const uint32_t *table, uint32_t position)
{
    return static_cast<uint8_t *>(cache.base) +
           uint64_t{table[position >> cache.block_shift]} * cache.block_stride;
}

/* Returns a page: one KV head's part of the block that holds `position`. A key takes
 * `head_bytes`. */
__device__ inline uint8_t *cache_page(const cache &cache, const uint32_t *table, uint32_t kv_head,
                                      uint32_t position, uint32_t head_bytes)
{
    return cache_block(cache, table, position) + (kv_head * head_bytes << (cache.block_shift + 1));
}

template <typename T>
__device__ inline T *cache_key(const cache &cache, const uint32_t *table, uint32_t kv_head,
                               uint32_t position)
{
    uint32_t token = position & ((1U << cache.block_shift) - 1);
    uint32_t vector = (kv_head << (cache.block_shift + 1)) + token;
    return reinterpret_cast<T *>(cache_block(cache, table, position)) + vector * cache.head_size;
}

template <typename T> __device__ inline T *cache_value(const cache &cache, T *key)
{
    return key + (cache.head_size << cache.block_shift);
}

/* A token's place in an FP8 cache. Half 0 is its key, and half 1 its value. */
struct fp8_slot {
    uint8_t *key_codes;
    float *key_scale;
    uint32_t block_tokens;
    uint32_t head_size;

    __device__ uint8_t *codes(uint32_t half) const
    {
        return key_codes + half * block_tokens * head_size;
    }

    __device__ float *scale(uint32_t half) const
    {
        return key_scale + half * block_tokens;
    }
};

__device__ inline fp8_slot cache_slot(const cache &cache, const uint32_t *table, uint32_t kv_head,
                                      uint32_t position)
{
    uint32_t tokens = 1U << cache.block_shift;
    uint32_t token = position & (tokens - 1);
    uint8_t *page = cache_page(cache, table, kv_head, position, cache.head_size + sizeof(float));
    float *scales = reinterpret_cast<float *>(page + 2 * tokens * cache.head_size);
    return {page + token * cache.head_size, scales + token, tokens, cache.head_size};
}
