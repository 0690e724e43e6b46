/* Paged causal attention for any GPU, type and head size. A block takes one head of one token, so
 * prefill and decode are the same work: chunks of 128 keys, merged first to last. */
#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/fp8.h"

constexpr int THREADS = 128;

/* One key or value in the cache. A test of the format at run time would keep loads from
 * overlapping. */
template <typename T, bool IS_FP8> struct stored_head {
    const void *start;
    float scale; /* in FP8 */

    __device__ float operator[](uint32_t i) const
    {
        if (!IS_FP8)
            return static_cast<const T *>(start)[i];
        return static_cast<T>(fp8_value(static_cast<const uint8_t *>(start)[i]) * scale);
    }

    __device__ pack<float, 2> pair_at(uint32_t i) const
    {
        if (!IS_FP8)
            return pack_load<2>(static_cast<const T *>(start) + i);
        return {(*this)[i], (*this)[i + 1]};
    }
};

/* Half 0 is the key, and half 1 the value. */
template <typename T, bool IS_FP8>
static __device__ stored_head<T, IS_FP8> head_find(const cache &cache, const uint32_t *table,
                                                   uint32_t kv_head, uint32_t position,
                                                   uint32_t half)
{
    if (IS_FP8) {
        fp8_slot slot = cache_slot(cache, table, kv_head, position);
        return {slot.codes(half), *slot.scale(half)};
    }
    const T *key = cache_key<T>(cache, table, kv_head, position);
    return {half ? cache_value(cache, key) : key, 1};
}

template <typename T, bool IS_FP8>
static __device__ float key_score(const T *query, stored_head<T, IS_FP8> key, uint32_t size)
{
    float score = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < size; i += 2) {
        pack<float, 2> q = pack_load<2>(query + i);
        pack<float, 2> k = key.pair_at(i);
        score = fmaf(q.at[1], k.at[1], fmaf(q.at[0], k.at[0], score));
    }
    return score;
}

template <typename T, bool IS_FP8>
static __global__ void __launch_bounds__(THREADS) portable_attention_kernel(attention a)
{
    __shared__ float probabilities[THREADS];
    __shared__ stored_head<T, IS_FP8> values[THREADS];
    float *totals = dynamic_shared<float>(); /* each element belongs to one thread */
    kernel_begin();
    step_row row = a.rows[blockIdx.x];
    if (!row.is_live)
        return;
    uint32_t size = a.cache.head_size;
    uint32_t kv_head = blockIdx.y / (a.heads / a.cache.kv_heads);
    size_t offset = size_t{blockIdx.x} * a.width + blockIdx.y * size;
    for (uint32_t i = threadIdx.x; i < size; i += THREADS)
        totals[i] = 0;

    float max = NO_MAX;
    float sum = 0;
    uint32_t start = window_start(row.position, a.window);
    for (uint32_t first = start; first <= row.position; first += THREADS) {
        uint32_t count = min(row.position + 1 - first, uint32_t{THREADS});
        float score = -INFINITY;
        if (threadIdx.x < count) {
            const uint32_t *table = a.cache.tables + row.first_block;
            stored_head<T, IS_FP8> key =
                head_find<T, IS_FP8>(a.cache, table, kv_head, first + threadIdx.x, 0);
            score = key_score(static_cast<const T *>(a.queries) + offset, key, size);
            score = (a.cap_scale != 0 ? tanhf(score * a.cap_scale) : score) * a.scale;
            values[threadIdx.x] =
                head_find<T, IS_FP8>(a.cache, table, kv_head, first + threadIdx.x, 1);
        }
        float chunk_max = fmaxf(block_reduce<THREADS>(score, max_of()), NO_MAX);
        probabilities[threadIdx.x] = exp2_fast(score - chunk_max);
        merge_factors factors = merge_maxima(max, chunk_max);
        sum = merge(sum, block_reduce<THREADS>(probabilities[threadIdx.x], sum_of()), factors);
        for (uint32_t i = threadIdx.x; i < size; i += THREADS) {
            float part = 0;
#pragma unroll 16
            for (uint32_t key = 0; key < count; key++)
                part = fmaf(probabilities[key], values[key][i], part);
            totals[i] = merge(totals[i], part, factors);
        }
        __syncthreads();
    }
    sum = sink_add(sum, max, sink_load(a.sinks, blockIdx.y));
    for (uint32_t i = threadIdx.x; i < size; i += THREADS)
        static_cast<T *>(a.output)[offset + i] = static_cast<T>(softmax_finish(totals[i], sum));
}

void attention_portable_launch(const stream *stream, attention attention)
{
    grid grid = {dim3(attention.row_count, attention.heads), THREADS,
                 attention.cache.head_size * sizeof(float)};
    with_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream,
               attention.cache.is_fp8 ? portable_attention_kernel<T, true>
                                      : portable_attention_kernel<T, false>,
               grid, attention);
    });
}
