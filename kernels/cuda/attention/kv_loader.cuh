/* How tile_attend in attention.cu loads a tile's keys and values into shared memory, a chunk at a
 * time. All threads call `start`, and then `take` for each chunk in turn, with a __syncthreads
 * after they have used the chunk. */
#pragma once

#include "kernels/cuda/attention/kv_source.cuh"

constexpr int TILE_THREADS = TILE_QUERIES / WARP_QUERIES * WARP;

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T, int SIZE> struct kv_chunk {
    T keys[CHUNK_KEYS][SIZE + PACK];
    T values[CHUNK_KEYS][SIZE + PACK];
};

/* The threads cover a row as if it had this many elements, and those past its end are idle. */
template <int SIZE> constexpr int COVERED = SIZE <= 64 ? 64 : 128;

template <int SIZE> __device__ inline bool column_exists(uint32_t column)
{
    return COVERED<SIZE> == SIZE || column < SIZE;
}

template <typename T_, int SIZE_, bool GENERAL_> struct plain_loader {
    using T = T_;
    static constexpr int SIZE = SIZE_;
    static constexpr bool GENERAL = GENERAL_;
    static constexpr bool IS_FP8 = false;
    kv_chunk<T, SIZE> chunks[2];

    __device__ void fetch(const kv_source<GENERAL> &source, uint32_t first_key, uint32_t stage)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * PACK / COVERED<SIZE>;
        constexpr int PASSES = CHUNK_KEYS / KEYS_AT_ONCE;
        uint32_t column = threadIdx.x * PACK % COVERED<SIZE>;
        uint32_t first_row = threadIdx.x * PACK / COVERED<SIZE>;
        if (!column_exists<SIZE>(column))
            return;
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
            bool is_live = source.has(first_key + row);
            copy_start(&chunks[stage].keys[row][column], sources[pass] + column, is_live, e);
            copy_start(&chunks[stage].values[row][column],
                       cache_value(source.a.cache, sources[pass]) + column, is_live, e);
        }
    }

    __device__ void start(const kv_source<GENERAL> &source, uint32_t key)
    {
        fetch(source, key, 0);
        copy_group_commit();
    }

    __device__ const kv_chunk<T, SIZE> &take(const kv_source<GENERAL> &source, uint32_t key,
                                             uint32_t stage)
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
    static constexpr bool GENERAL = true;
    static constexpr bool IS_FP8 = true;
    kv_chunk<T, SIZE> chunk;
    uint8_t codes[2][2][CHUNK_KEYS][SIZE]; /* [stage][keys, values] */
    float scales[2][2][CHUNK_KEYS];

    __device__ void fetch(const kv_source<GENERAL> &source, uint32_t first_key, uint32_t stage)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * sizeof(uint4) / COVERED<SIZE>;
        uint32_t column = threadIdx.x * sizeof(uint4) % COVERED<SIZE>;
        uint32_t end_key = source.tile.end_key;
        eviction e = source.policy();
        auto slot_of = [&](uint32_t row) {
            return cache_slot(source.a.cache, source.table(), source.kv_head,
                              min(first_key + row, end_key - 1));
        };
        if (first_key < end_key) {
#pragma unroll
            for (int pass = 0; pass < CHUNK_KEYS; pass += KEYS_AT_ONCE) {
                uint32_t row = pass + threadIdx.x * sizeof(uint4) / COVERED<SIZE>;
                fp8_slot slot = slot_of(row);
                for (int half = 0; half < 2 && column_exists<SIZE>(column); half++)
                    copy_start(&codes[stage][half][row][column], slot.codes(half) + column,
                               source.has(first_key + row), e);
            }
            static_assert(TILE_THREADS == 2 * CHUNK_KEYS);
            uint32_t row = threadIdx.x % CHUNK_KEYS;
            uint32_t half = threadIdx.x / CHUNK_KEYS;
            copy_word_start(&scales[stage][half][row], slot_of(row).scale(half),
                            source.has(first_key + row));
        }
        copy_group_commit();
    }

    /* All loads come before the first store, or else each load would wait for the store before
     * it. */
    __device__ void widen(T (*target)[SIZE + PACK], uint32_t stage, int half)
    {
        constexpr int KEYS_AT_ONCE = TILE_THREADS * PACK / COVERED<SIZE>;
        constexpr int PASSES = CHUNK_KEYS / KEYS_AT_ONCE;
        uint32_t column = threadIdx.x * PACK % COVERED<SIZE>;
        uint32_t first_row = threadIdx.x * PACK / COVERED<SIZE>;
        if (!column_exists<SIZE>(column))
            return;
        pack_codes narrow[PASSES];
        float factors[PASSES];
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            uint32_t row = first_row + pass * KEYS_AT_ONCE;
            narrow[pass] = *reinterpret_cast<pack_codes *>(&codes[stage][half][row][column]);
            factors[pass] = scales[stage][half][row];
        }
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            T *row = target[first_row + pass * KEYS_AT_ONCE];
            *reinterpret_cast<uint4 *>(row + column) = codes_widen<T>(narrow[pass], factors[pass]);
        }
    }

    __device__ void start(const kv_source<GENERAL> &source, uint32_t key)
    {
        fetch(source, key, 0);
        fetch(source, key + CHUNK_KEYS, 1);
    }

    __device__ const kv_chunk<T, SIZE> &take(const kv_source<GENERAL> &source, uint32_t key,
                                             uint32_t stage)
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
