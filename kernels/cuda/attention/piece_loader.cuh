/* How a block in team.cuh loads a tile's keys and values into shared memory. A chunk of a large
 * head would not fit there twice, so it comes in *pieces* of some of its columns: first the keys'
 * pieces, and then the values'. All threads call `start`, and then `take` for each piece in turn.
 * `take` synchronizes the block, and ends the use of the previous piece. */
#pragma once

#include "kernels/cuda/attention/kv_source.cuh"

constexpr int PIECE_COLUMNS = 128;

/* A matrix of 16-bit numbers. The packs of a row are permuted by the row's number, which puts the
 * eight rows of a fragment in different banks. */
template <int ROWS, int COLUMNS> struct swizzled {
    uint4 packs[ROWS][COLUMNS / PACK];

    __device__ uint4 *pack(uint32_t row, uint32_t index)
    {
        return &packs[row][index ^ row % 8];
    }
};

using piece = swizzled<CHUNK_KEYS, PIECE_COLUMNS>;

/* The pieces of one tile, numbered from 0. */
template <typename Shape> struct piece_source : kv_source<true> {
    static constexpr uint32_t HALF_PIECES = Shape::SIZE / PIECE_COLUMNS;

    __device__ uint32_t first_key(uint32_t number) const
    {
        return tile_start<true>(tile) + number / (2 * HALF_PIECES) * CHUNK_KEYS;
    }

    /* 0 for keys, and 1 for values. */
    static __device__ uint32_t half(uint32_t number)
    {
        return number / HALF_PIECES % 2;
    }

    static __device__ uint32_t first_column(uint32_t number)
    {
        return number % HALF_PIECES * PIECE_COLUMNS;
    }

    /* A position that the block table covers. */
    __device__ uint32_t readable(uint32_t key) const
    {
        return key < tile.end_key ? key : 0;
    }
};

/* A thread copies 16 bytes from each of some neighbouring rows. */
template <int THREADS, int ROW_BYTES> struct thread_rows {
    static constexpr int ROW_THREADS = ROW_BYTES / sizeof(uint4);
    static constexpr int COUNT = CHUNK_KEYS * ROW_THREADS / THREADS;
    static constexpr int RUN = COUNT < 4 ? COUNT : 4; /* rows that share a block of any size */
    uint32_t index = threadIdx.x % ROW_THREADS;
    uint32_t first = threadIdx.x / ROW_THREADS * COUNT;
};

template <typename T, typename Shape> struct plain_pieces {
    static constexpr int STAGES = Shape::STAGES;
    piece stages[STAGES];

    __device__ void fetch(const piece_source<Shape> &source, uint32_t number, eviction e)
    {
        thread_rows<Shape::THREADS, PIECE_COLUMNS * sizeof(T)> rows;
        const cache &cache = source.a.cache;
        uint32_t first_key = source.first_key(number) + rows.first;
        uint32_t offset = (source.half(number) * Shape::SIZE << cache.block_shift) +
                          source.first_column(number) + rows.index * PACK;
        const T *runs[rows.COUNT / rows.RUN];
#pragma unroll
        for (int i = 0; i < rows.COUNT; i += rows.RUN)
            runs[i / rows.RUN] =
                cache_key<T>(cache, source.table(), source.kv_head, source.readable(first_key + i));
#pragma unroll
        for (int i = 0; i < rows.COUNT; i++)
            copy_start(stages[number % STAGES].pack(rows.first + i, rows.index),
                       runs[i / rows.RUN] + offset + i % rows.RUN * Shape::SIZE,
                       source.has(first_key + i), e);
    }

    __device__ piece &finish(uint32_t number)
    {
        return stages[number % STAGES];
    }
};

/* A stage holds codes, which are widened when their turn comes. */
template <typename T, typename Shape> struct fp8_pieces {
    static constexpr int STAGES = 2 * (Shape::STAGES - 1); /* in the same memory */
    piece widened;
    uint8_t codes[STAGES][CHUNK_KEYS][PIECE_COLUMNS];
    float scales[STAGES][CHUNK_KEYS];

    __device__ void fetch(const piece_source<Shape> &source, uint32_t number, eviction e)
    {
        thread_rows<Shape::THREADS, PIECE_COLUMNS> rows;
        uint32_t first_key = source.first_key(number);
        uint32_t half = source.half(number);
        uint32_t column = rows.index * sizeof(uint4);
        auto slot_of = [&](uint32_t row) {
            return cache_slot(source.a.cache, source.table(), source.kv_head,
                              source.readable(first_key + row));
        };
#pragma unroll
        for (int run = 0; run < rows.COUNT; run += rows.RUN) {
            uint32_t row = rows.first + run;
            const uint8_t *start = slot_of(row).codes(half) + source.first_column(number) + column;
#pragma unroll
            for (int i = 0; i < rows.RUN; i++)
                copy_start(&codes[number % STAGES][row + i][column], start + i * Shape::SIZE,
                           source.has(first_key + row + i), e);
        }
        if (threadIdx.x < CHUNK_KEYS)
            copy_word_start(&scales[number % STAGES][threadIdx.x], slot_of(threadIdx.x).scale(half),
                            source.has(first_key + threadIdx.x));
    }

    /* All loads come before the first store, or else each load would wait for the store before
     * it. */
    __device__ piece &finish(uint32_t number)
    {
        thread_rows<Shape::THREADS, PIECE_COLUMNS * sizeof(T)> rows;
        pack_codes narrow[rows.COUNT];
        float factors[rows.COUNT];
#pragma unroll
        for (int i = 0; i < rows.COUNT; i++) {
            uint8_t *row = codes[number % STAGES][rows.first + i];
            narrow[i] = reinterpret_cast<pack_codes *>(row)[rows.index];
            factors[i] = scales[number % STAGES][rows.first + i];
        }
#pragma unroll
        for (int i = 0; i < rows.COUNT; i++)
            *widened.pack(rows.first + i, rows.index) = codes_widen<T>(narrow[i], factors[i]);
        __syncthreads();
        return widened;
    }
};

/* While one piece is in use, the other stages are being filled. */
template <typename Pieces, typename Shape> struct piece_loader {
    Pieces &pieces;
    piece_source<Shape> source;
    eviction policy = source.policy();
    uint32_t taken = 0;

    __device__ void fetch(uint32_t number)
    {
        if (source.first_key(number) < source.tile.end_key)
            pieces.fetch(source, number, policy);
        copy_group_commit();
    }

    /* Copies that were started before this arrive with the first piece. */
    __device__ void start()
    {
#pragma unroll 1
        for (uint32_t number = 0; number < Pieces::STAGES - 1; number++)
            fetch(number);
    }

    __device__ piece &take()
    {
        copy_group_wait<Pieces::STAGES - 2>();
        __syncthreads();
        fetch(taken + Pieces::STAGES - 1);
        return pieces.finish(taken++);
    }
};
