/* One warp's work on a tile of attention, except the two GEMMs and the loads. All tensor-core
 * kernels use this code, and so give the same bits.
 *
 * Keys come in chunks of 64 at fixed positions. Each segment runs its own online softmax over its
 * chunks, and segments are merged first to last. Masked keys change nothing, so a query's bits do
 * not depend on the queries that share its tile.
 *
 * A warp takes 16 queries. As in an mma fragment, lane 4r + p has queries r and r + 8, which are
 * its sides 0 and 1. Of every 8 columns it has 2p and 2p + 1. */
#pragma once

#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/attention/softmax.cuh"

constexpr int CHUNK_KEYS = 64;
constexpr int WARP_QUERIES = 16;
static_assert(SEGMENT_SHORT_KEYS % CHUNK_KEYS == 0);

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
using chunk_probabilities = uint32_t[CHUNK_KEYS / 16][4];

/* Calls use(T(), SIZE) for the one of SIZES that is the head size, as a type. */
template <int... SIZES, typename Use>
void with_type_and_head_size(dtype dtype, uint32_t head_size, Use use)
{
    with_16_bit_type(dtype, [&](auto type) {
        ((head_size == SIZES ? use(type, std::integral_constant<int, SIZES>()) : void()), ...);
    });
}

/* Windows and soft caps cost scarce registers, so only a kernel that is compiled as GENERAL has
 * them. */
inline bool attention_is_general(const attention &a)
{
    return a.window != WINDOW_WHOLE || a.cap_scale != 0;
}

/* An index past the tile's last query repeats that query, and its result is not stored. */
__device__ inline query query_find(const attention &a, const step_tile &tile, uint32_t kv_head,
                                   uint32_t index)
{
    uint32_t group = a.heads / a.cache.kv_heads;
    uint32_t number = tile.first_query + min(index, tile.query_count - 1);
    uint32_t token = number / group;
    return {tile.first_row + token, kv_head * group + number % group, tile.position + token,
            index < tile.query_count};
}

/* The start of the chunk that holds the tile's first key. */
template <bool GENERAL> __device__ inline uint32_t tile_start(const step_tile &tile)
{
    return GENERAL ? tile.first_key - tile.first_key % CHUNK_KEYS : tile.first_key;
}

/* Where a query, or its output, starts. */
template <int SIZE> __device__ inline size_t query_offset(const attention &a, const query &query)
{
    return size_t{query.row} * a.width + query.head * SIZE;
}

/* The first of this lane's two columns in every 8. */
__device__ inline uint32_t lane_column()
{
    return threadIdx.x % 4 * 2;
}

/* The columns of a head's result that one warp holds: a run of RUN in every PERIOD. */
template <int SIZE_, int RUN = SIZE_, int PERIOD = SIZE_> struct warp_columns {
    static constexpr int SIZE = SIZE_;
    static constexpr int COUNT = SIZE / PERIOD * RUN;
    uint32_t first = 0;

    __device__ uint32_t lane_first() const
    {
        return first + lane_column();
    }

    /* How far the warp's nth group of 8 columns lies from its first. */
    static __device__ int offset(int n)
    {
        return 8 * n / RUN * PERIOD + 8 * n % RUN;
    }
};

/* The hardware's own tanh has only 11 good bits, which a cap of 50 would magnify. */
template <int N> __device__ inline void scores_cap(float (&scores)[N][4], float cap_scale)
{
    float factor = cap_scale * static_cast<float>(2 * M_LOG2E);
#pragma unroll
    for (int i = 0; i < 4 * N; i++) {
        float &score = scores[i / 4][i % 4];
        score = 1 - __fdividef(2, 1 + exp2_fast(score * factor));
    }
}

__device__ inline void scores_mask(chunk_scores &scores, const query (&queries)[2],
                                   uint32_t first_key)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        int last_seen = queries[side].position - first_key - lane_column();
#pragma unroll
        for (int i = 0; i < CHUNK_KEYS / 4; i++) {
            if (i / 2 * 8 + i % 2 > last_seen)
                scores[i / 2][2 * side + i % 2] = -INFINITY;
        }
    }
}

/* Masks the keys that have left the sliding window. */
__device__ inline void scores_mask_window(chunk_scores &scores, const query (&queries)[2],
                                          uint32_t first_key, uint32_t window)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        int first_seen = window_start(queries[side].position, window) - first_key - lane_column();
#pragma unroll
        for (int i = 0; i < CHUNK_KEYS / 4; i++) {
            if (i / 2 * 8 + i % 2 < first_seen)
                scores[i / 2][2 * side + i % 2] = -INFINITY;
        }
    }
}

/* Turns scores into unnormalized probabilities under the segment's new maximum. `rescale` gets the
 * factors that bring the values so far to that maximum. */
template <int SIZE>
__device__ inline void softmax_update(chunk_scores &scores, softmax<SIZE> &part, float scale,
                                      float (&rescale)[2])
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        float max = -INFINITY;
#pragma unroll
        for (int n = 0; n < CHUNK_KEYS / 8; n++)
            max = fmaxf(max, fmaxf(scores[n][2 * side], scores[n][2 * side + 1]));
        rescale[side] = merge_maxima(part.max[side], lanes_reduce<4>(max, max_of()) * scale).total;

        float sum = 0;
#pragma unroll
        for (int i = 0; i < CHUNK_KEYS / 4; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = exp2_fast(fmaf(score, scale, -part.max[side]));
            sum += score;
        }
        part.sum[side] = fmaf(part.sum[side], rescale[side], sum);
    }
}

template <typename T>
__device__ inline void probabilities_round(chunk_probabilities &probabilities,
                                           const chunk_scores &scores)
{
#pragma unroll
    for (int i = 0; i < CHUNK_KEYS / 4; i++)
        probabilities[i / 4][i % 4] =
            pair_round<T>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
}

template <int SIZE>
__device__ inline void values_rescale(softmax<SIZE> &part, const float (&rescale)[2])
{
#pragma unroll
    for (int i = 0; i < SIZE / 2; i++)
        part.values[i / 4][i % 4] *= rescale[i % 4 / 2];
}

/* Merges a finished segment into the total. Merging into an empty total is exact. */
template <int SIZE>
__device__ inline void segment_merge(softmax<SIZE> &total, const softmax<SIZE> &part)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        merge_factors factors = merge_maxima(total.max[side], part.max[side]);
        total.sum[side] =
            merge(total.sum[side], lanes_reduce<4>(part.sum[side], sum_of()), factors);
#pragma unroll
        for (int i = 0; i < SIZE / 4; i++) {
            float &value = total.values[i / 2][2 * side + i % 2];
            value = merge(value, part.values[i / 2][2 * side + i % 2], factors);
        }
    }
}

template <typename T, typename Columns>
__device__ inline void output_store(const softmax<Columns::COUNT> &total, const attention &a,
                                    const query (&queries)[2], Columns columns)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        if (!queries[side].is_live)
            continue;
        T *output = static_cast<T *>(a.output) + query_offset<Columns::SIZE>(a, queries[side]) +
                    columns.lane_first();
        float sum =
            sink_add(total.sum[side], total.max[side], sink_load(a.sinks, queries[side].head));
#pragma unroll
        for (int n = 0; n < Columns::COUNT / 8; n++)
            *reinterpret_cast<uint32_t *>(output + columns.offset(n)) =
                pair_round<T>(softmax_finish(total.values[n][2 * side], sum),
                              softmax_finish(total.values[n][2 * side + 1], sum));
    }
}

__device__ inline float *partial_find(const attention &a, uint32_t partial, uint32_t head,
                                      uint32_t head_size)
{
    return a.partials + (size_t{partial} * a.heads + head) * (head_size + PARTIAL_EXTRAS);
}

template <typename Columns>
__device__ inline void partial_store(const softmax<Columns::COUNT> &total, const attention &a,
                                     const step_tile &tile, const query (&queries)[2],
                                     Columns columns)
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        if (!queries[side].is_live)
            continue;
        uint32_t index = tile.partial + queries[side].row - tile.first_row;
        float *partial = partial_find(a, index, queries[side].head, Columns::SIZE);
#pragma unroll
        for (int n = 0; n < Columns::COUNT / 8; n++)
            pack_store<2>(partial + columns.lane_first() + columns.offset(n),
                          {total.values[n][2 * side], total.values[n][2 * side + 1]});
        if (columns.lane_first() == 0)
            pack_store<2>(partial + Columns::SIZE, {total.max[side], total.sum[side]});
    }
}
