/* Turns the result of the QKV GEMM into attention's inputs. It adds the bias, normalizes and
 * rotates queries and keys, and writes keys and values to the cache. */
#include "kernels/cuda/attention/cache.cuh"
#include "kernels/cuda/fp8.cuh"

constexpr int THREADS = 128;

static __global__ void rope_table_kernel(const step_row *rows, const float *frequencies,
                                         uint32_t count, float2 *rope_table)
{
    kernel_begin();
    float position = rows[blockIdx.x].position;
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        float2 cos_sin;
        sincosf(position * frequencies[i], &cos_sin.y, &cos_sin.x);
        rope_table[size_t{blockIdx.x} * count + i] = cos_sin;
    }
}

void rope_table_launch(const stream *stream, const step *step, const float *frequencies,
                       uint32_t frequency_count, float2 *rope_table)
{
    launch(stream, rope_table_kernel, {step->size.rows, THREADS}, step->rows, frequencies,
           frequency_count, rope_table);
}

/* N elements from the first half of a head, and their partners from the second. */
template <int N> struct halves {
    pack<float, N> low;
    pack<float, N> high;
};

template <int N, typename T>
static __device__ halves<N> halves_load(const rope &r, const T *qkv, uint32_t head, uint32_t first)
{
    uint32_t at = head * r.cache.head_size + first;
    return {pack_load_biased<N>(qkv, r.bias, at),
            pack_load_biased<N>(qkv, r.bias, at + r.cache.head_size / 2)};
}

template <int N, typename T>
static __device__ void halves_store(const rope &r, T *target, const halves<N> &x)
{
    pack_store(target, x.low);
    pack_store(target + r.cache.head_size / 2, x.high);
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
 * value_of with each thread's first element. */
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

/* A sum of squares that overflows would scale the head to zeros and hide the fault, so it gives
 * NaN. */
template <int N>
static __device__ void halves_normalize(halves<N> &x, const rope &r, const float *weights,
                                        float squares)
{
    uint32_t size = r.cache.head_size;
    float scale = isfinite(squares) ? 1 / sqrtf(squares / size + r.epsilon) : NAN;
    halves<N> weight = {pack_load<N>(weights), pack_load<N>(weights + size / 2)};
#pragma unroll
    for (int i = 0; i < N; i++) {
        x.low.at[i] = x.low.at[i] * scale * weight.low.at[i];
        x.high.at[i] = x.high.at[i] * scale * weight.high.at[i];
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
    float squares; /* of the whole head, if it has a norm */

    __device__ halves<N> rotated(halves<N> x, uint32_t first) const
    {
        if (r.query_norm)
            halves_normalize(x, r, (head < r.heads ? r.query_norm : r.key_norm) + first, squares);
        halves_rotate(x, r.rope_table + size_t{blockIdx.x} * (r.cache.head_size / 2) + first);
        return x;
    }

    /* Returns the key and the value, rounded to T. */
    __device__ pack<halves<N>, 2> entry(const halves<N> &key, uint32_t first) const
    {
        pack<halves<N>, 2> both = {key, halves_load<N>(r, qkv, head + r.cache.kv_heads, first)};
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
static __device__ void entry_store_fp8(const head_task<T, N> &task, const pack<halves<N>, 2> &entry,
                                       fp8_slot slot, uint32_t first)
{
#pragma unroll
    for (int half = 0; half < 2; half++) {
        auto value_of = [&](uint32_t at) {
            halves<N> key = task.rotated(halves_load<N>(task.r, task.qkv, task.head, at), at);
            return halves_largest(task.entry(key, at).at[half]);
        };
        const halves<N> &x = entry.at[half];
        float scale = fp8_scale(head_reduce<N>(task.r, halves_largest(x), largest_of(), value_of));
        codes_store(slot.codes(half) + first, x.low, scale);
        codes_store(slot.codes(half) + slot.head_size / 2 + first, x.high, scale);
        if (first == 0)
            *slot.scale(half) = scale;
    }
}

template <typename T, int N, bool IS_FP8>
static __global__ void rope_kernel(const __grid_constant__ rope r)
{
    kernel_begin();
    uint32_t half = r.cache.head_size / 2;
    uint32_t item = (blockIdx.y * THREADS + threadIdx.x) * N;
    uint32_t head = item / half;
    uint32_t first = item % half;
    if (head >= r.heads + r.cache.kv_heads)
        return;
    size_t index = blockIdx.x;
    step_row row = r.step.rows[index];
    head_task<T, N> task = {r, static_cast<const T *>(r.qkv) + index * r.qkv_width, head, 0};
    halves<N> x = halves_load<N>(r, task.qkv, head, first);
    if (r.query_norm)
        task.squares = head_reduce<N>(r, halves_square(x), sum_of(), [&](uint32_t at) {
            return halves_square(halves_load<N>(r, task.qkv, head, at));
        });
    x = task.rotated(x, first);
    if (head < r.heads) {
        T *queries = static_cast<T *>(r.queries) + index * r.query_width;
        halves_store(r, queries + head * r.cache.head_size + first, x);
        return;
    }
    if (!row.is_live)
        return;

    pack<halves<N>, 2> entry = task.entry(x, first);
    const uint32_t *table = r.cache.tables + row.first_block;
    if constexpr (IS_FP8) {
        entry_store_fp8(task, entry, cache_slot(r.cache, table, head - r.heads, row.position),
                        first);
    } else {
        T *key = cache_key<T>(r.cache, table, head - r.heads, row.position);
        halves_store(r, key + first, entry.at[0]);
        halves_store(r, cache_value(r.cache, key) + first, entry.at[1]);
    }
}

void rope_launch(const stream *stream, rope rope)
{
    uint32_t half = rope.cache.head_size / 2;
    bool packs = half % PACK == 0;
    uint32_t items = (rope.heads + rope.cache.kv_heads) * (packs ? half / PACK : half);
    with_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        auto packed = rope.cache.is_fp8 ? rope_kernel<T, PACK, true> : rope_kernel<T, PACK, false>;
        auto single = rope.cache.is_fp8 ? rope_kernel<T, 1, true> : rope_kernel<T, 1, false>;
        launch(stream, packs ? packed : single,
               {dim3(rope.step.size.rows, blocks_for(items, THREADS)), THREADS}, rope);
    });
}
