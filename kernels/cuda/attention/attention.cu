/* Paged causal attention on tensor cores, for small heads and any tile of up to 64 queries. A row's
 * segments are merged by the block that computed them, or by merge.cu if the host spread them over
 * several blocks. */
#include <algorithm>

#include "kernels/cuda/attention/kv_loader.cuh"
#include "kernels/cuda/attention/team.cuh"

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
                *reinterpret_cast<const uint32_t *>(source + 8 * i + lane_column());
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

template <typename T, int SIZE>
static __device__ void values_add(softmax<SIZE> &part, const chunk_probabilities &probabilities,
                                  const kv_chunk<T, SIZE> &chunk)
{
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int k = 0; k < CHUNK_KEYS / 16; k++) {
#pragma unroll
        for (int n = 0; n < SIZE / 16; n++) {
            uint32_t values[4];
            fragments_load_transposed(values,
                                      &chunk.values[16 * k + lane % 16][16 * n + lane / 16 * 8]);
            mma<T>(part.values[2 * n], probabilities[k], values[0], values[1]);
            mma<T>(part.values[2 * n + 1], probabilities[k], values[2], values[3]);
        }
    }
}

template <typename Loader>
static __device__ void tile_attend(const attention &a, const step_tile &tile, uint32_t kv_head)
{
    using T = typename Loader::T;
    constexpr int SIZE = Loader::SIZE;
    constexpr bool GENERAL = Loader::GENERAL;
    Loader &loader = *dynamic_shared<Loader>();
    kv_source<GENERAL> source = {a, tile, kv_head};
    uint32_t start = tile_start<GENERAL>(tile);
    loader.start(source, start);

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
    for (uint32_t key = start, stage = 0; key < tile.end_key; key += CHUNK_KEYS) {
        uint32_t next_key = key + CHUNK_KEYS;
        const kv_chunk<T, SIZE> &chunk = loader.take(source, key, stage);
        if (warp_first.is_live && key <= warp_last.position) {
            chunk_scores scores = {};
            scores_compute(scores, fragments, chunk);
            if (GENERAL && a.cap_scale != 0)
                scores_cap(scores, a.cap_scale);
            if (next_key - 1 > warp_first.position)
                scores_mask(scores, queries, key);
            if (GENERAL && key < window_start(warp_last.position, a.window))
                scores_mask_window(scores, queries, key, a.window);
            float rescale[2];
            softmax_update(scores, part, a.scale, rescale);
            values_rescale(part, rescale);
            chunk_probabilities probabilities;
            probabilities_round<T>(probabilities, scores);
            values_add(part, probabilities, chunk);
            if (next_key == segment_end(key) || next_key > warp_last.position) {
                segment_merge(total, part);
                part = {};
            }
        }
        __syncthreads();
        stage ^= 1;
    }
    if (tile.partial == TILE_WHOLE)
        output_store<T>(total, a, queries, warp_columns<SIZE>());
    else
        partial_store(total, a, tile, queries, warp_columns<SIZE>());
}

/* A tile with only one warp's queries goes faster if the block's warps share it as a team. A
 * smaller head gains nothing, and nor does an FP8 cache, whose widening takes the time. */
template <typename Loader> struct team_for {
    using shape = single_team<PIECE_COLUMNS>;
    using pieces = plain_pieces<typename Loader::T, shape>;
    static constexpr bool EXISTS = Loader::SIZE == shape::SIZE && !Loader::IS_FP8;
    static constexpr size_t SHARED_BYTES = EXISTS ? sizeof(team_storage<pieces, shape>) : 0;
    static_assert(shape::THREADS == TILE_THREADS);
};

template <typename Loader>
static __global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS_PER_SM)
    attention_kernel(attention a)
{
    pdl_launch_dependents();
    tile_array list = narrow_tiles(a);
    uint32_t kv_heads = a.cache.kv_heads;
    uint32_t items = list.count * kv_heads;
    if (blockIdx.x < items)
        kv_source<true>{a, list.tiles[blockIdx.x / kv_heads], blockIdx.x % kv_heads}
            .prefetch<typename Loader::T>();
    pdl_wait();
    for (uint32_t item = blockIdx.x; item < items; item += gridDim.x) {
        step_tile tile = list.tiles[item / kv_heads];
        using team = team_for<Loader>;
        if (team::EXISTS && tile.query_count <= WARP_QUERIES)
            team_attend<typename Loader::T, typename team::pieces, typename team::shape>(
                a, tile, item % kv_heads);
        else
            tile_attend<Loader>(a, tile, item % kv_heads);
    }
}

template <typename Loader> static void loader_launch(const stream *stream, const attention &a)
{
    launch(stream, attention_kernel<Loader>,
           {a.work.tile_count * a.cache.kv_heads, TILE_THREADS,
            std::max(sizeof(Loader), team_for<Loader>::SHARED_BYTES)},
           a);
}

void attention_launch(const stream *stream, attention a)
{
    if (a.work.tile_count == 0)
        return;
    with_type_and_head_size<64, 96, 128>(
        stream->dtype, a.cache.head_size, [&](auto type, auto size) {
            using T = decltype(type);
            constexpr int SIZE = decltype(size)::value;
            constexpr bool IS_ALWAYS_GENERAL = SIZE == 96; /* which saves compiling it twice */
            if (a.cache.is_fp8)
                loader_launch<fp8_loader<T, SIZE>>(stream, a);
            else if (attention_is_general(a))
                loader_launch<plain_loader<T, SIZE, true>>(stream, a);
            else
                loader_launch<plain_loader<T, SIZE, IS_ALWAYS_GENERAL>>(stream, a);
        });
}
