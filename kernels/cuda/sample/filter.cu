/* Top-k and top-p without a sort. Each looks for the largest threshold such that the tokens which
 * reach it weigh enough. A token weighs 1 for top-k, and its probability for top-p. A radix search
 * finds the threshold's key in three passes. Weights are integers, so the order of the atomic
 * additions cannot matter. */
#include "kernels/cuda/sample/split.cuh"

constexpr int KEY_BITS = 32;
constexpr int THREAD_BINS = FILTER_BINS / SPLIT_THREADS;

/* Atomics in shared memory add 32 bits, so a weight goes in two limbs that a split cannot
 * overflow. */
constexpr int LIMB_BITS = 19;
constexpr float PROBABILITY_UNIT = uint64_t{1} << 2 * LIMB_BITS;
static_assert((uint64_t{SPLIT_TOKENS} << LIMB_BITS) <= UINT32_MAX);

/* A pass looks at a key's bits from `low` up to `high`, among keys that match above them. */
struct pass {
    enum filter filter;
    int high;
    int low;
};

static __device__ void split_weigh(const sampler &s, const plan_sample &sample, pass pass,
                                   filter_search &search)
{
    __shared__ uint32_t limbs[2][FILTER_BINS];
    for (int bin = threadIdx.x; bin < FILTER_BINS; bin += SPLIT_THREADS)
        limbs[0][bin] = limbs[1][bin] = 0;
    thread_values values;
    values_load(values, s);
    values_adjust(values, s, sample);
    float best = candidate_value(row_best(s));
    uint32_t least_key = search.least_key;
    uint32_t prefix = search.prefix;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        uint32_t key = key_of(values[i]);
        if (isnan(values[i]) || key < least_key ||
            (pass.high < KEY_BITS && key >> pass.high != prefix))
            continue;
        uint64_t weight = 1;
        if (pass.filter == FILTER_TOP_P)
            weight = __float2ull_rn(relative_probability(values[i], best) * PROBABILITY_UNIT);
        uint32_t bin = key >> pass.low & ((1U << (pass.high - pass.low)) - 1);
        atomicAdd(&limbs[0][bin], static_cast<uint32_t>(weight % (1U << LIMB_BITS)));
        if (weight >> LIMB_BITS)
            atomicAdd(&limbs[1][bin], static_cast<uint32_t>(weight >> LIMB_BITS));
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < FILTER_BINS; bin += SPLIT_THREADS) {
        unsigned long long weight = (uint64_t{limbs[1][bin]} << LIMB_BITS) + limbs[0][bin];
        if (weight)
            atomicAdd(&search.bins[bin], weight);
    }
}

/* Returns true in the last of a row's blocks to arrive, which then sees what all of them have
 * added. */
static __device__ bool split_is_last(const sampler &s, filter_search &search)
{
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicInc(&search.arrivals, s.split_count - 1) == s.split_count - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

static __device__ uint64_t weight_needed(const plan_sample &sample, filter filter, uint64_t total)
{
    uint64_t need = sample.top_k;
    if (filter == FILTER_TOP_P)
        need = ceil(static_cast<double>(sample.top_p) * static_cast<double>(total));
    return max_of()(need < total ? need : total, uint64_t{1});
}

/* Walks the bins from the top and clears them. The next digit is the bin in which the weight
 * becomes enough. */
static __device__ void digit_choose(const plan_sample &sample, pass pass, filter_search &search)
{
    __shared__ uint64_t thread_weights[SPLIT_THREADS];
    uint32_t top_bin = FILTER_BINS - 1 - threadIdx.x * THREAD_BINS;
    uint64_t weights[THREAD_BINS];
    uint64_t own = 0;
#pragma unroll
    for (int i = 0; i < THREAD_BINS; i++) {
        weights[i] = atomicExch(&search.bins[top_bin - i], 0ULL);
        own += weights[i];
    }
    thread_weights[threadIdx.x] = own;
    uint64_t need = search.need;
    uint32_t prefix = search.prefix;
    uint64_t total = block_reduce<SPLIT_THREADS>(own, sum_of());
    if (pass.high == KEY_BITS) {
        need = weight_needed(sample, pass.filter, total);
        prefix = 0;
    }
    if (own == 0)
        return;

    uint64_t above = 0;
    for (uint32_t thread = 0; thread < threadIdx.x; thread++)
        above += thread_weights[thread];
#pragma unroll
    for (int i = 0; i < THREAD_BINS; i++) {
        if (above < need && need <= above + weights[i]) {
            search.need = need - above;
            search.prefix = prefix << (pass.high - pass.low) | (top_bin - i);
            if (pass.low == 0)
                search.least_key = search.prefix;
        }
        above += weights[i];
    }
}

static __global__ void __launch_bounds__(SPLIT_THREADS) filter_kernel(sampler s, pass pass)
{
    kernel_begin();
    filter_search &search = s.searches[blockIdx.x];
    plan_sample sample = s.samples[blockIdx.x];
    if (search.is_done || !sample_uses(sample, pass.filter))
        return;
    split_weigh(s, sample, pass, search);
    if (split_is_last(s, search))
        digit_choose(sample, pass, search);
}

void filter_launch(const stream *stream, sampler sampler, filter filter, uint32_t count)
{
    for (int high = KEY_BITS; high > 0; high -= FILTER_DIGIT_BITS) {
        int low = high > FILTER_DIGIT_BITS ? high - FILTER_DIGIT_BITS : 0;
        launch(stream, filter_kernel, grid_over_splits(sampler, count), sampler,
               pass{filter, high, low});
    }
}
