/* From the merged QKV product to attention's inputs: adds the bias, normalizes and turns queries
 * and keys, and writes keys and values to the cache. */
#include "kernels/cuda/cache.cuh"

constexpr int THREADS = 128;

static __global__ void turns_kernel(const step_row *rows, const float *frequencies, uint32_t count,
                                    float2 *turns)
{
    kernel_begin();
    float position = rows[blockIdx.x].position;
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        float2 turn;
        sincosf(position * frequencies[i], &turn.y, &turn.x);
        turns[size_t{blockIdx.x} * count + i] = turn;
    }
}

void turns_launch(const stream *stream, const step *step, const float *frequencies,
                  uint32_t frequency_count, float2 *turns)
{
    launch(stream, turns_kernel, {step->size.rows, THREADS}, step->rows, frequencies,
           frequency_count, turns);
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

/* The threads of a head pool their squares if a warp holds whole heads. Else each reads it all. */
template <int N, typename T>
static __device__ float head_square(const rope &r, const T *qkv, uint32_t head, const halves<N> &x)
{
    uint32_t lanes = r.cache.head_size / 2 / N;
    float sum = 0;
    if (WARP % lanes != 0) {
        for (uint32_t lane = 0; lane < lanes; lane++)
            sum += halves_square(halves_load<N>(r, qkv, head, lane * N));
        return sum;
    }
    uint32_t mask = ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP / lanes * lanes);
    sum = halves_square(x);
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        sum += __shfl_xor_sync(mask, sum, distance);
    return sum;
}

/* Squares that overflow would scale the head to zeros, which look like a result. */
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

template <int N> static __device__ void halves_turn(halves<N> &x, const float2 *first_turn)
{
    pack<float2, N> turns = *reinterpret_cast<const pack<float2, N> *>(first_turn);
#pragma unroll
    for (int i = 0; i < N; i++) {
        float low = x.low.at[i];
        float high = x.high.at[i];
        x.low.at[i] = fmaf(low, turns.at[i].x, -high * turns.at[i].y);
        x.high.at[i] = fmaf(high, turns.at[i].x, low * turns.at[i].y);
    }
}

/* Attention masks a later token by multiplying its value by 0, so a value that is not finite would
 * spoil earlier tokens, if they shared its chunk. In the key it spoils only those that see it. */
template <typename T> static __device__ void fault_move_to_key(float &key, float &value)
{
    if (isfinite(static_cast<float>(static_cast<T>(value))))
        return;
    key = NAN;
    value = 0;
}

template <typename T, int N> static __global__ void rope_kernel(rope r)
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
    const T *qkv = static_cast<const T *>(r.qkv) + index * r.qkv_width;
    halves<N> x = halves_load<N>(r, qkv, head, first);
    if (r.query_norm)
        halves_normalize(x, r, (head < r.heads ? r.query_norm : r.key_norm) + first,
                         head_square(r, qkv, head, x));
    halves_turn(x, r.turns + index * half + first);
    if (head < r.heads) {
        T *queries = static_cast<T *>(r.queries) + index * r.query_width;
        halves_store(r, queries + head * r.cache.head_size + first, x);
        return;
    }
    if (!row.is_live)
        return;

    halves<N> value = halves_load<N>(r, qkv, head + r.cache.kv_heads, first);
#pragma unroll
    for (int i = 0; i < N; i++) {
        fault_move_to_key<T>(x.low.at[i], value.low.at[i]);
        fault_move_to_key<T>(x.high.at[i], value.high.at[i]);
    }
    T *key = cache_key<T>(r.cache, r.step.blocks + row.first_block, head - r.heads, row.position);
    halves_store(r, key + first, x);
    halves_store(r, cache_value(r.cache, key) + first, value);
}

void rope_launch(const stream *stream, rope rope)
{
    uint32_t half = rope.cache.head_size / 2;
    bool packs = half % PACK == 0;
    uint32_t items = (rope.heads + rope.cache.kv_heads) * (packs ? half / PACK : half);
    with_type(stream->dtype, [&](auto type) {
        using T = decltype(type);
        launch(stream, packs ? rope_kernel<T, PACK> : rope_kernel<T, 1>,
               {dim3(rope.step.size.rows, blocks_for(items, THREADS)), THREADS}, rope);
    });
}
