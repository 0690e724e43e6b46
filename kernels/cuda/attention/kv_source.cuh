/* What every loader needs to find and read a tile's keys and values. */
#pragma once

#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/fp8.cuh"

struct tile_array {
    const step_tile *tiles;
    uint32_t count;
};

__device__ inline tile_array narrow_tiles(const attention &a)
{
    step_tile_range range = *a.work.tile_range;
    const char *origin = reinterpret_cast<const char *>(a.work.tile_range);
    return {reinterpret_cast<const step_tile *>(origin + range.offset), range.count};
}

/* One KV head's keys, as a tile sees them. */
template <bool GENERAL> struct kv_source {
    const attention &a;
    const step_tile &tile;
    uint32_t kv_head;

    __device__ const uint32_t *table() const
    {
        return a.cache.tables + tile.first_block;
    }

    /* Any other position of a chunk may hold anything, so it must load as zeros. */
    __device__ bool has(uint32_t key) const
    {
        return key < tile.end_key && (!GENERAL || key >= tile.first_key);
    }

    __device__ eviction policy() const
    {
        bool is_decoding =
            tile.partial != TILE_WHOLE || tile.query_count <= a.heads / a.cache.kv_heads;
        return eviction_for(is_decoding);
    }

    /* Prefetches the tile's first SEGMENT_SHORT_KEYS keys, which in a small step are all of its
     * keys. */
    template <typename T> __device__ void prefetch() const
    {
        uint32_t shift = a.cache.block_shift;
        uint32_t key = ((tile.first_key >> shift) + threadIdx.x) << shift;
        uint32_t size = a.cache.head_size;
        uint32_t head_bytes = a.cache.is_fp8 ? size + sizeof(float) : size * sizeof(T);
        if (key < min(tile.end_key, tile.first_key + SEGMENT_SHORT_KEYS))
            prefetch_start(cache_page(a.cache, table(), kv_head, key, head_bytes),
                           2 * head_bytes << shift);
    }
};

using pack_codes = pack<uint16_t, PACK / 2>;

template <typename T> __device__ inline uint4 codes_widen(pack_codes codes, float scale)
{
    pack<uint32_t, PACK / 2> wide;
#pragma unroll
    for (int i = 0; i < PACK / 2; i++) {
        float2 pair = fp8_pair_value(codes.at[i]);
        wide.at[i] = pair_round<T>(pair.x * scale, pair.y * scale);
    }
    return bits_as<uint4>(wide);
}
