/* Lets most top-p rows skip their search. A draw is the token with the largest value plus noise. So
 * if top-p keeps the token that wins with no filter, that token is the answer, which happens with
 * probability top_p. Top-p keeps a token if the tokens above it hold less than top_p. This file
 * weighs those tokens roughly, and leaves close cases to filter.cu, so the result is always what
 * the search would give. */
#include "kernels/cuda/sample/split.cuh"

constexpr float MARGIN = 1e-3F; /* far more than the rounding here or in the search */

static __global__ void __launch_bounds__(SPLIT_THREADS) shortcut_weigh_kernel(sampler s)
{
    kernel_begin();
    plan_sample sample = s.samples[blockIdx.x];
    if (!sample_is_drawn_early(sample) || !sample_is_filtered(sample))
        return;
    thread_values values;
    values_load(values, s);
    split_summary *splits = row_splits(s);
    float best = candidate_value(row_best(s));
    /* A row that is not finite may have no drawn token. */
    uint32_t token = candidate_token(row_drawn(s));
    float drawn_value = splits[min(token / SPLIT_TOKENS, s.split_count - 1)].drawn_value;
    values_adjust(values, s, sample);

    float all = 0;
    float above = 0;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        float weight = fmaxf(exp_fast(values[i] - best), 0); /* 0 for NaN */
        all += weight;
        above += values[i] > drawn_value ? weight : 0;
    }
    all = block_reduce<SPLIT_THREADS>(all, sum_of());
    above = block_reduce<SPLIT_THREADS>(above, sum_of());
    if (threadIdx.x == 0) {
        splits[blockIdx.y].weight = all;
        splits[blockIdx.y].weight_above_drawn = above;
    }
}

static __global__ void __launch_bounds__(WARP) shortcut_accept_kernel(sampler s)
{
    kernel_begin();
    plan_sample sample = s.samples[blockIdx.x];
    if (!sample_is_drawn_early(sample) || !sample_is_filtered(sample))
        return;
    float all = 0;
    float above = 0;
    for (uint32_t i = threadIdx.x; i < s.split_count; i += WARP) {
        all += row_splits(s)[i].weight;
        above += row_splits(s)[i].weight_above_drawn;
    }
    all = lanes_reduce<WARP>(all, sum_of());
    above = lanes_reduce<WARP>(above, sum_of());
    if (threadIdx.x == 0)
        s.searches[blockIdx.x].is_done = above < (sample.top_p - MARGIN) * all;
}

void top_p_shortcut_launch(const stream *stream, sampler sampler, uint32_t count)
{
    launch(stream, shortcut_weigh_kernel, grid_over_splits(sampler, count), sampler);
    launch(stream, shortcut_accept_kernel, {count, WARP}, sampler);
}
