/* How a block of attention.cu loads a tile's keys and values into shared memory, a chunk at a time.
 * All threads call `start`, and then `take` for each chunk in turn, with a __syncthreads after they
 * have used the chunk. Positions past the tile's last key may hold anything, so they load as
 * zeros. */
#pragma once

#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/fp8.cuh"

constexpr int TILE_THREADS = TILE_QUERIES / WARP_QUERIES * WARP;

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T, int SIZE> struct kv_chunk {
    T keys[CHUNK_KEYS][SIZE + PACK];
    T values[CHUNK_KEYS][SIZE + PACK];
};

/* One KV head's keys, as a tile sees them. */
struct kv_source {
    const attention &a;
    const step_tile &tile;
    uint32_t kv_head;

    __device__ const uint32_t *table() const
    {
        return a.cache.tables + tile.first_block;
    }

    __device__ eviction policy() const
    {
        bool is_decoding =
            tile.partial != TILE_WHOLE || tile.query_count <= a.heads / a.cache.kv_heads;
        return eviction_for(is_decoding);
    }
};

template <typename T_, int SIZE_> struct plain_loader {
    using T = T_;
    static constexpr int SIZE = SIZE_;
    kv_chunk<T, SIZE> chunks[2];

    __device__ void fetch(const kv_source &source, uint32_t first_key, uint32_t stage)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * PACK / SIZE;
        constexpr int PASSES = CHUNK_KEYS / KEYS_AT_ONCE;
        uint32_t column = threadIdx.x * PACK % SIZE;
        uint32_t first_row = threadIdx.x * PACK / SIZE;
        eviction e = source.policy();
        const T *sources[PASSES];
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            uint32_t key =
                min(first_key + first_row + pass * KEYS_AT_ONCE, source.tile.end_key - 1);
            sources[pass] = cache_key<T>(source.a.cache, source.table(), source.kv_head, key);
        }
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            uint32_t row = first_row + pass * KEYS_AT_ONCE;
            bool is_live = first_key + row < source.tile.end_key;
            copy_start(&chunks[stage].keys[row][column], sources[pass] + column, is_live, e);
            copy_start(&chunks[stage].values[row][column],
                       cache_value(source.a.cache, sources[pass]) + column, is_live, e);
        }
    }

    __device__ void start(const kv_source &source, uint32_t key)
    {
        fetch(source, key, 0);
        copy_group_commit();
    }

    __device__ const kv_chunk<T, SIZE> &take(const kv_source &source, uint32_t key, uint32_t stage)
    {
        if (key + CHUNK_KEYS < source.tile.end_key)
            fetch(source, key + CHUNK_KEYS, stage ^ 1);
        copy_group_commit();
        copy_group_wait<1>();
        __syncthreads();
        return chunks[stage];
    }
};

/* Two chunks of codes are being loaded while the tensor cores work on a widened chunk. */
template <typename T_, int SIZE_> struct fp8_loader {
    using T = T_;
    static constexpr int SIZE = SIZE_;
    kv_chunk<T, SIZE> chunk;
    uint8_t codes[2][2][CHUNK_KEYS][SIZE]; /* [stage][keys, values] */
    float scales[2][2][CHUNK_KEYS];

    __device__ void fetch(const kv_source &source, uint32_t first_key, uint32_t stage)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * sizeof(uint4) / SIZE;
        uint32_t column = threadIdx.x * sizeof(uint4) % SIZE;
        uint32_t end_key = source.tile.end_key;
        eviction e = source.policy();
        auto slot_of = [&](uint32_t row) {
            return cache_slot(source.a.cache, source.table(), source.kv_head,
                              min(first_key + row, end_key - 1));
        };
        if (first_key < end_key) {
#pragma unroll
            for (int pass = 0; pass < CHUNK_KEYS; pass += KEYS_AT_ONCE) {
                uint32_t row = pass + threadIdx.x * sizeof(uint4) / SIZE;
                fp8_slot slot = slot_of(row);
                for (int half = 0; half < 2; half++)
                    copy_start(&codes[stage][half][row][column], slot.codes(half) + column,
                               first_key + row < end_key, e);
            }
            static_assert(TILE_THREADS == 2 * CHUNK_KEYS);
            uint32_t row = threadIdx.x % CHUNK_KEYS;
            uint32_t half = threadIdx.x / CHUNK_KEYS;
            copy_word_start(&scales[stage][half][row], slot_of(row).scale(half),
                            first_key + row < end_key);
        }
        copy_group_commit();
    }

    /* All loads come before the first store, or else each load would wait for the store before
     * it. */
    __device__ void widen(T (*target)[SIZE + PACK], uint32_t stage, int half)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * PACK / SIZE;
        constexpr int PASSES = CHUNK_KEYS / KEYS_AT_ONCE;
        using pairs = pack<uint16_t, PACK / 2>;
        uint32_t column = threadIdx.x * PACK % SIZE;
        uint32_t first_row = threadIdx.x * PACK / SIZE;
        pairs narrow[PASSES];
        float factors[PASSES];
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            uint32_t row = first_row + pass * KEYS_AT_ONCE;
            narrow[pass] = *reinterpret_cast<pairs *>(&codes[stage][half][row][column]);
            factors[pass] = scales[stage][half][row];
        }
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            pack<uint32_t, PACK / 2> wide;
#pragma unroll
            for (int i = 0; i < PACK / 2; i++) {
                float2 pair = fp8_pair_value(narrow[pass].at[i]);
                wide.at[i] = pair_round<T>(pair.x * factors[pass], pair.y * factors[pass]);
            }
            T *row = target[first_row + pass * KEYS_AT_ONCE];
            *reinterpret_cast<decltype(wide) *>(row + column) = wide;
        }
    }

    __device__ void start(const kv_source &source, uint32_t key)
    {
        fetch(source, key, 0);
        fetch(source, key + CHUNK_KEYS, 1);
    }

    __device__ const kv_chunk<T, SIZE> &take(const kv_source &source, uint32_t key, uint32_t stage)
    {
        copy_group_wait<1>();
        __syncthreads();
        widen(chunk.keys, stage, 0);
        widen(chunk.values, stage, 1);
        __syncthreads();
        fetch(source, key + 2 * CHUNK_KEYS, stage);
        return chunk;
    }
};
