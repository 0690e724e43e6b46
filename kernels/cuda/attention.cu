/* Paged causal attention on tensor cores, for prefill and decode alike.
 *
 * Keys come in chunks of 64 at fixed positions. Each segment runs its own online softmax over its
 * chunks, and segments fold first to last: in the block that computed them, or in fold_kernel if
 * the host spread them over several. Masked keys change nothing, so a query's bits do not depend on
 * the queries that share its tile.
 *
 * A warp takes 16 queries. As in an mma fragment, lane 4r + p has queries r and r + 8, its two
 * "sides", and of every 8 columns has 2p and 2p + 1. */
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/softmax.cuh"

constexpr int CHUNK_KEYS = 64;
constexpr int WARP_QUERIES = 16;
constexpr int THREADS = TILE_QUERIES / WARP_QUERIES * WARP;
static_assert(SEGMENT_SHORT_KEYS % CHUNK_KEYS == 0);

/* The extra pack puts the eight rows of a fragment in different banks. */
template <typename T, int SIZE> struct kv_chunk {
    T keys[CHUNK_KEYS][SIZE + PACK];
    T values[CHUNK_KEYS][SIZE + PACK];
};

struct query {
    uint32_t row;
    uint32_t head;
    uint32_t position;
    bool is_live;
};

/* One lane's share of a softmax in progress. */
template <int SIZE> struct softmax {
    float values[SIZE / 8][4] = {};
    float max[2] = {NO_MAX, NO_MAX};
    float sum[2] = {};
};

using chunk_scores = float[CHUNK_KEYS / 8][4];

/* A tile's spare queries repeat its last, and are not stored. */
static __device__ query query_find(const attention &a, const step_tile &tile, uint32_t kv_head,
                                   uint32_t index)
{
    uint32_t group = a.heads / a.cache.kv_heads;
    uint32_t number = tile.first_query + min(index, tile.query_count - 1);
    uint32_t token = number / group;
    return {tile.first_row + token, kv_head * group + number % group, tile.position + token,
            index < tile.query_count};
}

/* Where this lane's first columns of a query, or of its output, lie. */
template <int SIZE> static __device__ size_t query_offset(const attention &a, const query &query)
{
    return size_t{query.row} * a.width + query.head * SIZE + threadIdx.x % 4 * 2;
}

template <typename T, int SIZE>
static __device__ void queries_load(uint32_t (&fragments)[SIZE / 16][4], const attention &a,
                                    const query (&queries)[2])
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        const T *source = static_cast<const T *>(a.queries) + query_offset<SIZE>(a, queries[side]);
#pragma unroll
        for (int i = 0; i < SIZE / 8; i++)
            fragments[i / 2][i % 2 * 2 + side] =
                *reinterpret_cast<const uint32_t *>(source + 8 * i);
    }
}

/* Slots past the tile's last key may hold anything, so they load as zeros. */
template <typename T, int SIZE>
static __device__ void chunk_fetch(kv_chunk<T, SIZE> &chunk, const attention &a,
                                   const step_tile &tile, uint32_t kv_head, uint32_t first_key)
{
    constexpr int KEYS_AT_ONCE = THREADS * PACK / SIZE;
    constexpr int PASSES = CHUNK_KEYS / KEYS_AT_ONCE;
    uint32_t column = threadIdx.x * PACK % SIZE;
    uint32_t first_row = threadIdx.x * PACK / SIZE;
    const T *sources[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        uint32_t key = min(first_key + first_row + pass * KEYS_AT_ONCE, tile.end_key - 1);
        sources[pass] = cache_key<T>(a.cache, a.step.blocks + tile.first_block, kv_head, key);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        uint32_t row = first_row + pass * KEYS_AT_ONCE;
        bool is_live = first_key + row < tile.end_key;
        copy_start(&chunk.keys[row][column], sources[pass] + column, is_live);
        copy_start(&chunk.values[row][column], cache_value(a.cache, sources[pass]) + column,
                   is_live);
    }
}

template <typename T, int SIZE>
static __device__ void scores_compute(chunk_scores &scores, const uint32_t (&queries)[SIZE / 16][4],
                                      const kv_chunk<T, SIZE> &chunk)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < SIZE / 16; k++) {
#pragma unroll
        for (int n = 0; n < CHUNK_KEYS / 16; n++) {
            uint32_t keys[4];
            fragments_load(
                keys, &chunk.keys[16 * n + lane / 16 * 8 + lane % 8][16 * k + lane / 8 % 2 * 8]);
            mma<T>(scores[2 * n], queries[k], keys[0], keys[1]);
            mma<T>(scores[2 * n + 1], queries[k], keys[2], keys[3]);
        }
    }
}

static __device__ void scores_mask(chunk_scores &scores, const query (&queries)[2],
                                   uint32_t first_key)
{
#pragma unroll
    for (int n = 0; n < CHUNK_KEYS / 8; n++) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (first_key + 8 * n + threadIdx.x % 4 * 2 + i % 2 > queries[i / 2].position)
                scores[n][i] = -INFINITY;
        }
    }
}

/* Turns scores into weights under the segment's new maximum, and rescales what it has so far. */
template <int SIZE>
static __device__ void scores_weigh(chunk_scores &scores, softmax<SIZE> &part, float scale)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float max = -INFINITY;
#pragma unroll
        for (int n = 0; n < CHUNK_KEYS / 8; n++)
            max = fmaxf(max, fmaxf(scores[n][2 * side], scores[n][2 * side + 1]));
        float kept = fold_maxima(part.max[side], lanes_reduce<4>(max, max_of()) * scale).total;

        float sum = 0;
#pragma unroll
        for (int i = 0; i < CHUNK_KEYS / 4; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = exp2_fast(fmaf(score, scale, -part.max[side]));
            sum += score;
        }
        part.sum[side] = fmaf(part.sum[side], kept, sum);
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++)
            part.values[i / 2][2 * side + i % 2] *= kept;
    }
}

template <typename T, int SIZE>
static __device__ void values_add(softmax<SIZE> &part, const chunk_scores &scores,
                                  const kv_chunk<T, SIZE> &chunk)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < CHUNK_KEYS / 16; k++) {
        uint32_t weights[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *pair = &scores[2 * k + i / 2][i % 2 * 2];
            weights[i] = pair_round<T>(pair[0], pair[1]);
        }
#pragma unroll
        for (int n = 0; n < SIZE / 16; n++) {
            uint32_t values[4];
            fragments_load_transposed(values,
                                      &chunk.values[16 * k + lane % 16][16 * n + lane / 16 * 8]);
            mma<T>(part.values[2 * n], weights, values[0], values[1]);
            mma<T>(part.values[2 * n + 1], weights, values[2], values[3]);
        }
    }
}

/* Folds a finished segment into the total, and empties it. Folding into an empty total is exact. */
template <int SIZE> static __device__ void segment_fold(softmax<SIZE> &total, softmax<SIZE> &part)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        fold_weights weights = fold_maxima(total.max[side], part.max[side]);
        total.sum[side] = fold(total.sum[side], lanes_reduce<4>(part.sum[side], sum_of()), weights);
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++) {
            float &value = total.values[i / 2][2 * side + i % 2];
            value = fold(value, part.values[i / 2][2 * side + i % 2], weights);
        }
    }
    part = {};
}

template <int SIZE>
static __device__ float *partial_find(const attention &a, uint32_t partial, uint32_t head)
{
    return a.partials + (size_t{partial} * a.heads + head) * (SIZE + PARTIAL_EXTRAS);
}

template <typename T, int SIZE>
static __device__ void total_store(const softmax<SIZE> &total, const attention &a,
                                   const step_tile &tile, const query &query, int side)
{
    if (!query.is_live)
        return;
    if (tile.partial == TILE_WHOLE) {
        T *output = static_cast<T *>(a.output) + query_offset<SIZE>(a, query);
#pragma unroll
        for (int n = 0; n < SIZE / 8; n++)
            pack_store<2>(output + 8 * n,
                          {softmax_finish(total.values[n][2 * side], total.sum[side]),
                           softmax_finish(total.values[n][2 * side + 1], total.sum[side])});
        return;
    }
    float *partial = partial_find<SIZE>(a, tile.partial, query.head);
#pragma unroll
    for (int n = 0; n < SIZE / 8; n++)
        pack_store<2>(partial + 8 * n + threadIdx.x % 4 * 2,
                      {total.values[n][2 * side], total.values[n][2 * side + 1]});
    if (threadIdx.x % 4 == 0)
        pack_store<2>(partial + SIZE, {total.max[side], total.sum[side]});
}

template <typename T, int SIZE>
static __device__ void tile_attend(const attention &a, const step_tile &tile, uint32_t kv_head)
{
    auto *chunks = dynamic_shared<kv_chunk<T, SIZE>>();
    chunk_fetch(chunks[0], a, tile, kv_head, tile.first_key);
    copy_group_close();

    uint32_t first_query = threadIdx.x / WARP * WARP_QUERIES;
    uint32_t own_query = first_query + threadIdx.x % WARP / 4;
    query warp_first = query_find(a, tile, kv_head, first_query);
    query warp_last = query_find(a, tile, kv_head, first_query + WARP_QUERIES - 1);
    query queries[2] = {query_find(a, tile, kv_head, own_query),
                        query_find(a, tile, kv_head, own_query + 8)};
    uint32_t fragments[SIZE / 16][4];
    queries_load<T, SIZE>(fragments, a, queries);

    softmax<SIZE> total;
    softmax<SIZE> part;
    for (uint32_t key = tile.first_key, stage = 0; key < tile.end_key; key += CHUNK_KEYS) {
        uint32_t next_key = key + CHUNK_KEYS;
        if (next_key < tile.end_key)
            chunk_fetch(chunks[stage ^ 1], a, tile, kv_head, next_key);
        copy_group_close();
        copy_group_wait<1>();
        __syncthreads();
        if (warp_first.is_live && key <= warp_last.position) {
            chunk_scores scores = {};
            scores_compute(scores, fragments, chunks[stage]);
            if (next_key - 1 > warp_first.position)
                scores_mask(scores, queries, key);
            scores_weigh(scores, part, a.scale);
            values_add(part, scores, chunks[stage]);
            if (next_key == segment_end(key) || next_key > warp_last.position)
                segment_fold(total, part);
        }
        __syncthreads();
        stage ^= 1;
    }
    total_store<T>(total, a, tile, queries[0], 0);
    total_store<T>(total, a, tile, queries[1], 1);
}

template <typename T, int SIZE>
static __global__ void __launch_bounds__(THREADS, ATTENTION_BLOCKS_PER_SM)
    attention_kernel(attention a)
{
    kernel_begin();
    step_header header = *a.step.header;
    auto *tiles = reinterpret_cast<const step_tile *>(a.step.blocks + header.block_count);
    uint32_t kv_heads = a.cache.kv_heads;
    for (uint32_t item = blockIdx.x; item < header.tile_count * kv_heads; item += gridDim.x) {
        step_tile tile = tiles[item / kv_heads];
        tile_attend<T, SIZE>(a, tile, item % kv_heads);
    }
}

/* One thread for each output of one head of one row. */
template <typename T, int SIZE> static __global__ void fold_kernel(attention a)
{
    kernel_begin();
    step_fold row = a.step.folds[blockIdx.x];
    if (row.partial_count == 0)
        return;
    float value = 0;
    float max = NO_MAX;
    float sum = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < row.partial_count; i++) {
        const float *partial = partial_find<SIZE>(a, row.first_partial + i, blockIdx.y);
        fold_weights weights = fold_maxima(max, partial[SIZE]);
        sum = fold(sum, partial[SIZE + 1], weights);
        value = fold(value, partial[threadIdx.x], weights);
    }
    T *output = static_cast<T *>(a.output) + size_t{row.row} * a.width + blockIdx.y * SIZE;
    output[threadIdx.x] = static_cast<T>(softmax_finish(value, sum));
}

template <typename T, int SIZE> static void size_launch(const stream *stream, const attention &a)
{
    launch(stream, attention_kernel<T, SIZE>,
           {a.step.size.tiles * a.cache.kv_heads, THREADS, 2 * sizeof(kv_chunk<T, SIZE>)}, a);
    if (a.step.size.folds)
        launch(stream, fold_kernel<T, SIZE>, {dim3(a.step.size.folds, a.heads), SIZE}, a);
}

void attention_launch(const stream *stream, attention attention)
{
    with_16_bit_type(stream->dtype, [&](auto type) {
        if (attention.cache.head_size == 64)
            size_launch<decltype(type), 64>(stream, attention);
        else
            size_launch<decltype(type), 128>(stream, attention);
    });
}
