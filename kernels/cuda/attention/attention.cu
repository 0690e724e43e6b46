/* Paged causal attention on tensor cores, for any tile of up to 64 queries. A row's segments are
 * merged by the block that computed them, or by merge_kernel if the host spread them over several
 * blocks. */
#include "kernels/cuda/attention/kv_loader.cuh"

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

template <int SIZE>
static __device__ float *partial_find(const attention &a, uint32_t partial, uint32_t head)
{
    return a.partials + (size_t{partial} * a.heads + head) * (SIZE + PARTIAL_EXTRAS);
}

template <int SIZE>
static __device__ void partial_store(const softmax<SIZE> &total, const attention &a,
                                     const step_tile &tile, const query (&queries)[2])
{
#pragma unroll
    for (int side = 0; side < 2; side++) {
        if (!queries[side].is_live)
            continue;
        uint32_t index = tile.partial + queries[side].row - tile.first_row;
        float *partial = partial_find<SIZE>(a, index, queries[side].head);
#pragma unroll
        for (int n = 0; n < SIZE / 8; n++)
            pack_store<2>(partial + 8 * n + lane_column(),
                          {total.values[n][2 * side], total.values[n][2 * side + 1]});
        if (lane_column() == 0)
            pack_store<2>(partial + SIZE, {total.max[side], total.sum[side]});
    }
}

template <typename Loader, bool SLIDES>
static __device__ void tile_attend(const attention &a, const step_tile &tile, uint32_t kv_head)
{
    using T = typename Loader::T;
    constexpr int SIZE = Loader::SIZE;
    Loader &loader = *dynamic_shared<Loader>();
    kv_source source = {a, tile, kv_head};
    uint32_t start = tile_start<SLIDES>(a, tile);
    if (!SLIDES || start < tile.end_key)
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
            if (next_key - 1 > warp_first.position)
                scores_mask(scores, queries, key);
            if (SLIDES && key < window_start(warp_last.position, a.window))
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
        output_store<T>(total, a, queries);
    else
        partial_store(total, a, tile, queries);
}

/* Prefetches the tile's first SEGMENT_SHORT_KEYS keys, which in a small step are all of its
 * keys. */
template <typename T, bool SLIDES>
static __device__ void tile_prefetch(const attention &a, const step_tile &tile, uint32_t kv_head)
{
    uint32_t shift = a.cache.block_shift;
    uint32_t start = tile_start<SLIDES>(a, tile);
    uint32_t key = ((start >> shift) + threadIdx.x) << shift;
    uint32_t size = a.cache.head_size;
    uint32_t head_bytes = a.cache.is_fp8 ? size + sizeof(float) : size * sizeof(T);
    if (key < min(tile.end_key, start + SEGMENT_SHORT_KEYS))
        prefetch_start(
            cache_page(a.cache, a.cache.tables + tile.first_block, kv_head, key, head_bytes),
            2 * head_bytes << shift);
}

template <typename Loader, bool SLIDES>
static __global__ void __launch_bounds__(TILE_THREADS, ATTENTION_BLOCKS_PER_SM)
    attention_kernel(attention a)
{
    pdl_launch_dependents();
    step_header header = *a.step.header;
    auto *tiles = reinterpret_cast<const step_tile *>(a.step.blocks + header.block_count);
    uint32_t kv_heads = a.cache.kv_heads;
    uint32_t items = header.tile_count * kv_heads;
    if (blockIdx.x < items)
        tile_prefetch<typename Loader::T, SLIDES>(a, tiles[blockIdx.x / kv_heads],
                                                  blockIdx.x % kv_heads);
    pdl_wait();
    for (uint32_t item = blockIdx.x; item < items; item += gridDim.x) {
        step_tile tile = tiles[item / kv_heads];
        tile_attend<Loader, SLIDES>(a, tile, item % kv_heads);
    }
}

/* One thread for each output of one head of one row. */
template <typename T, int SIZE> static __global__ void merge_kernel(attention a)
{
    kernel_begin();
    step_merge row = a.step.merges[blockIdx.x];
    if (row.partial_count == 0)
        return;
    float value = 0;
    float max = NO_MAX;
    float sum = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < row.partial_count; i++) {
        const float *partial =
            partial_find<SIZE>(a, row.first_partial + i * row.partial_stride, blockIdx.y);
        merge_factors factors = merge_maxima(max, partial[SIZE]);
        sum = merge(sum, partial[SIZE + 1], factors);
        value = merge(value, partial[threadIdx.x], factors);
    }
    T *output = static_cast<T *>(a.output) + size_t{row.row} * a.width + blockIdx.y * SIZE;
    output[threadIdx.x] = static_cast<T>(softmax_finish(value, sum));
}

template <typename Loader, bool SLIDES>
static void loader_launch(const stream *stream, const attention &a)
{
    launch(stream, attention_kernel<Loader, SLIDES>,
           {a.step.size.tiles * a.cache.kv_heads, TILE_THREADS, sizeof(Loader)}, a);
}

void attention_launch(const stream *stream, attention a)
{
    if (a.step.size.tiles == 0)
        return;
    with_type_and_head_size(stream->dtype, a.cache.head_size, [&](auto type, auto size) {
        using T = decltype(type);
        constexpr int SIZE = decltype(size)::value;
        if (a.cache.is_fp8)
            loader_launch<fp8_loader<T, SIZE>, true>(stream, a);
        else if (a.window != WINDOW_WHOLE)
            loader_launch<plain_loader<T, SIZE>, true>(stream, a);
        else
            loader_launch<plain_loader<T, SIZE>, false>(stream, a);
    });
}

void attention_merge_launch(const stream *stream, attention a)
{
    if (a.step.size.merges == 0)
        return;
    with_type_and_head_size(stream->dtype, a.cache.head_size, [&](auto type, auto size) {
        constexpr int SIZE = decltype(size)::value;
        launch(stream, merge_kernel<decltype(type), SIZE>,
               {dim3(a.step.size.merges, a.heads), SIZE}, a);
    });
}
