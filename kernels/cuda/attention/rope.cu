/* Turns the result of the QKV GEMM into attention's inputs. It adds the bias, normalizes and
 * rotates queries and keys, and writes keys and values to the cache. */
#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/fp8.cuh"

constexpr int THREADS = 128;

static __global__ void rope_table_kernel(rope_table table)
{
    kernel_begin();
    float position = table.rows[blockIdx.x].position;
    for (uint32_t i = threadIdx.x; i < table.frequency_count; i += THREADS) {
        float cosine;
        float sine;
        sincosf(position * table.frequencies[i], &sine, &cosine);
        table.output[size_t{blockIdx.x} * table.frequency_count + i] = {cosine * table.scale,
                                                                        sine * table.scale};
    }
}

void rope_table_launch(const stream *stream, rope_table table, uint32_t rows)
{
    launch(stream, rope_table_kernel, {rows, THREADS}, table);
}

/* A head is a list of pairs. First come those that RoPE rotates. Any other elements are paired in
 * the same way: the first half of them with the second. This says where one pair lies. */
struct pair_place {
    uint32_t low;
    uint32_t high;
};

static __device__ pair_place pair_find(const rope &r, uint32_t pair)
{
    uint32_t rotated = r.frequency_count;
    if (pair < rotated)
        return {pair, pair + rotated};
    return {pair + rotated, pair + r.cache.head_size / 2};
}

/* N consecutive pairs. */
template <int N> struct halves {
    pack<float, N> low;
    pack<float, N> high;
};

template <int N, typename T>
static __device__ halves<N> halves_load(const rope &r, const T *qkv, uint32_t head, uint32_t first)
{
    uint32_t start = head * r.cache.head_size;
    pair_place at = pair_find(r, first);
    return {pack_load_biased<N>(qkv, r.bias, start + at.low),
            pack_load_biased<N>(qkv, r.bias, start + at.high)};
}

template <int N, typename T>
static __device__ void halves_store(T *head, pair_place at, const halves<N> &x)
{
    pack_store(head + at.low, x.low);
    pack_store(head + at.high, x.high);
}

template <int N> static __device__ void halves_scale(halves<N> &x, float factor)
{
#pragma unroll
    for (int i = 0; i < N; i++) {
        x.low.at[i] *= factor;
        x.high.at[i] *= factor;
    }
}

template <int N> static __device__ float halves_square(const halves<N> &x)
{
    float sum = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        sum = fmaf(x.high.at[i], x.high.at[i], fmaf(x.low.at[i], x.low.at[i], sum));
    return sum;
}

/* Reduces one number from each thread of a head. If a warp holds whole heads, the threads exchange
 * their `own` by shuffles. Otherwise each thread computes all the numbers itself, by calling
 * value_of with each thread's first pair. */
template <int N, typename Combine, typename Share>
static __device__ float head_reduce(const rope &r, float own, Combine combine, Share value_of)
{
    uint32_t lanes = r.cache.head_size / 2 / N;
    if (WARP % lanes != 0) {
        float result = 0;
#pragma unroll 1
        for (uint32_t lane = 0; lane < lanes; lane++)
            result = combine(result, value_of(lane * N));
        return result;
    }
    uint32_t mask = ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP / lanes * lanes);
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        own = combine(own, __shfl_xor_sync(mask, own, distance));
    return own;
}

/* The factor that gives a head an RMS of 1, where `x` is this thread's part. A sum of squares that
 * overflows would scale the head to zeros and hide the fault, so it gives NaN. */
template <int N, typename T>
static __device__ float head_rms_factor(const rope &r, const T *qkv, uint32_t head,
                                        const halves<N> &x)
{
    float squares = head_reduce<N>(r, halves_square(x), sum_of(), [&](uint32_t first) {
        return halves_square(halves_load<N>(r, qkv, head, first));
    });
    return isfinite(squares) ? 1 / sqrtf(squares / r.cache.head_size + r.epsilon) : NAN;
}

template <int N>
static __device__ void halves_normalize(halves<N> &x, float factor, const float *weights,
                                        pair_place at)
{
    halves<N> weight = {pack_load<N>(weights + at.low), pack_load<N>(weights + at.high)};
#pragma unroll
    for (int i = 0; i < N; i++) {
        x.low.at[i] = x.low.at[i] * factor * weight.low.at[i];
        x.high.at[i] = x.high.at[i] * factor * weight.high.at[i];
    }
}

template <int N> static __device__ void halves_rotate(halves<N> &x, const float2 *table)
{
    pack<float2, N> cos_sin = *reinterpret_cast<const pack<float2, N> *>(table);
#pragma unroll
    for (int i = 0; i < N; i++) {
        float low = x.low.at[i];
        float high = x.high.at[i];
        x.low.at[i] = fmaf(low, cos_sin.at[i].x, -high * cos_sin.at[i].y);
        x.high.at[i] = fmaf(high, cos_sin.at[i].x, low * cos_sin.at[i].y);
    }
}

/* Attention masks a later token by multiplying its value by 0, so a value that is not finite would
 * corrupt earlier tokens in its chunk. The NaN is moved to the key, where it affects only the
 * queries that see it. */
template <typename T> static __device__ void entry_round(float &key, float &value)
{
    key = static_cast<T>(key);
    value = static_cast<T>(value);
    if (isfinite(value))
        return;
    key = NAN;
    value = 0;
}

/* One head of one row: a query, or a key with its value. */
template <typename T, int N> struct head_task {
    const rope &r;
    const T *qkv;
    uint32_t head;
    float rms_factor;       /* if the head has a norm */
    float value_rms_factor; /* if its value has one */

    __device__ halves<N> rotated(halves<N> x, uint32_t first) const
    {
        if (r.query_norm)
            halves_normalize(x, rms_factor, head < r.heads ? r.query_norm : r.key_norm,
                             pair_find(r, first));
        if (first < r.frequency_count)
            halves_rotate(x, r.rope_table + size_t{blockIdx.x} * r.frequency_count + first);
        return x;
    }

    __device__ uint32_t value_head() const
    {
        return r.variant.values_are_keys ? head : head + r.cache.kv_heads;
    }

    /* Takes a rotated key and a value as it was loaded. Returns both as the cache holds them. */
    __device__ pack<halves<N>, 2> entry(const halves<N> &key, halves<N> value) const
    {
        if (r.variant.normalizes_values)
            halves_scale(value, value_rms_factor);
        pack<halves<N>, 2> both = {key, value};
#pragma unroll
        for (int i = 0; i < N; i++) {
            entry_round<T>(both.at[0].low.at[i], both.at[1].low.at[i]);
            entry_round<T>(both.at[0].high.at[i], both.at[1].high.at[i]);
        }
        return both;
    }
};

template <int N> static __device__ float halves_largest(const halves<N> &x)
{
    float largest = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        largest = largest_of()(largest, largest_of()(x.low.at[i], x.high.at[i]));
    return largest;
}

template <int N> static __device__ void codes_store(uint8_t *target, pack<float, N> x, float scale)
{
    pack<uint8_t, N> codes;
#pragma unroll
    for (int i = 0; i < N; i++)
        codes.at[i] = fp8_pair_round(x.at[i] * (1 / scale), 0);
    *reinterpret_cast<decltype(codes) *>(target) = codes;
}

template <typename T, int N>
static __device__ void entry_store(const head_task<T, N> &task, const pack<halves<N>, 2> &entry,
                                   fp8_slot slot, uint32_t first)
{
#pragma unroll
    for (int half = 0; half < 2; half++) {
        auto value_of = [&](uint32_t at) {
            halves<N> key = task.rotated(halves_load<N>(task.r, task.qkv, task.head, at), at);
            return halves_largest(
                task.entry(key, halves_load<N>(task.r, task.qkv, task.value_head(), at)).at[half]);
        };
        const halves<N> &x = entry.at[half];
        float scale = fp8_scale(head_reduce<N>(task.r, halves_largest(x), largest_of(), value_of));
        pair_place at = pair_find(task.r, first);
        codes_store(slot.codes(half) + at.low, x.low, scale);
        codes_store(slot.codes(half) + at.high, x.high, scale);
        if (first == 0)
            *slot.scale(half) = scale;
    }
}

template <typename T, int N>
static __device__ void entry_store(const head_task<T, N> &task, const pack<halves<N>, 2> &entry,
                                   T *key, uint32_t first)
{
    halves_store(key, pair_find(task.r, first), entry.at[0]);
    halves_store(cache_value(task.r.cache, key), pair_find(task.r, first), entry.at[1]);
}

template <typename T, bool IS_FP8>
static __device__ auto entry_find(const rope &r, const step_row &row, uint32_t kv_head)
{
    const uint32_t *table = r.cache.tables + row.first_block;
    if constexpr (IS_FP8)
        return cache_slot(r.cache, table, kv_head, row.position);
    else
        return cache_key<T>(r.cache, table, kv_head, row.position);
}

/* In a small step the kernel's time is its chain of dependent loads, so all but the first are
 * prefetched: the weights before pdl_wait, and the rest after it. */
constexpr int PREFETCHED_ROWS = 32;

template <typename T> static __device__ void pairs_prefetch(const T *head, pair_place at)
{
    line_prefetch(head + at.low);
    line_prefetch(head + at.high);
}

static __device__ void weights_prefetch(const rope &r, uint32_t head, uint32_t first)
{
    pair_place at = pair_find(r, first);
    if (r.query_norm)
        pairs_prefetch(head < r.heads ? r.query_norm : r.key_norm, at);
    if (r.bias)
        pairs_prefetch(r.bias + head * r.cache.head_size, at);
    if (r.bias && head >= r.heads && !r.variant.values_are_keys)
        pairs_prefetch(r.bias + (head + r.cache.kv_heads) * r.cache.head_size, at);
}

template <typename T, int N>
static __device__ void inputs_prefetch(const head_task<T, N> &task, uint32_t first)
{
    const rope &r = task.r;
    if (first < r.frequency_count)
        line_prefetch(r.rope_table + size_t{blockIdx.x} * r.frequency_count + first);
    if (task.head >= r.heads)
        pairs_prefetch(task.qkv + task.value_head() * r.cache.head_size, pair_find(r, first));
}

/* It finds a key's place in the cache while the GEMM before it is still running. */
template <typename T, int N, bool IS_FP8>
static __global__ void __launch_bounds__(THREADS, IS_FP8 || sizeof(T) > 2 ? 4 : 8)
    rope_kernel(const __grid_constant__ rope r)
{
    pdl_launch_dependents();
    uint32_t half = r.cache.head_size / 2;
    uint32_t item = (blockIdx.y * THREADS + threadIdx.x) * N;
    uint32_t head = item / half;
    uint32_t first = item % half;
    size_t index = blockIdx.x;
    bool is_query = head < r.heads;
    bool is_key = false;
    decltype(entry_find<T, IS_FP8>(r, {}, 0)) place = {};
    if (!is_query && head < r.heads + r.cache.kv_heads) {
        step_row row = r.rows[index];
        is_key = row.is_live;
        if (is_key)
            place = entry_find<T, IS_FP8>(r, row, head - r.heads);
    }
    bool prefetches = r.row_count <= PREFETCHED_ROWS && (is_query || is_key);
    if (prefetches)
        weights_prefetch(r, head, first);
    pdl_wait();
    if (!is_query && !is_key)
        return;

    head_task<T, N> task = {r, static_cast<const T *>(r.qkv) + index * r.qkv_width, head, 1, 1};
    if (prefetches)
        inputs_prefetch(task, first);
    halves<N> x = halves_load<N>(r, task.qkv, head, first);
    if (r.query_norm)
        task.rms_factor = head_rms_factor(r, task.qkv, head, x);
    x = task.rotated(x, first);
    if (is_query) {
        if (r.variant.query_gain != 0)
            halves_scale(x, rope_query_factor(r.variant, r.rows[index].position));
        T *queries = static_cast<T *>(r.queries) + index * r.query_width;
        halves_store(queries + head * r.cache.head_size, pair_find(r, first), x);
        return;
    }
    halves<N> value = halves_load<N>(r, task.qkv, task.value_head(), first);
    if (r.variant.normalizes_values)
        task.value_rms_factor = head_rms_factor(r, task.qkv, task.value_head(), value);
    entry_store(task, task.entry(x, value), place, first);
}

void rope_launch(const stream *stream, rope rope)
{
    uint32_t half = rope.cache.head_size / 2;
    bool packs = half % PACK == 0 && rope.frequency_count % PACK == 0;
    uint32_t items = (rope.heads + rope.cache.kv_heads) * (packs ? half / PACK : half);
    with_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        auto packed = rope.cache.is_fp8 ? rope_kernel<T, PACK, true> : rope_kernel<T, PACK, false>;
        auto single = rope.cache.is_fp8 ? rope_kernel<T, 1, true> : rope_kernel<T, 1, false>;
        launch(stream, packs ? packed : single,
               {dim3(rope.row_count, blocks_for(items, THREADS)), THREADS}, rope);
    });
}
