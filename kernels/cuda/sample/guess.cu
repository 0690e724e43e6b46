/* Spares most top-p rows their search. A draw is the token with the largest value plus noise, so if
 * top-p keeps the token that wins with no filter, that guess is the answer: as it is in a share
 * top_p of draws. It is kept if the tokens above it hold less than top_p. This weighs them roughly,
 * and leaves a close call to filter.cu, so the result is always the search's own. */
#include "kernels/cuda/sample/slice.cuh"

constexpr float CLOSE_CALL = 1e-3F; /* far more than the rounding here or in the search */

static __global__ void __launch_bounds__(SLICE_THREADS) weigh_kernel(sampler s)
{
    kernel_begin();
    plan_sample sample = s.samples[blockIdx.x];
    if (!sample_is_guessed(sample) || !sample_is_filtered(sample))
        return;
    share values;
    share_load(values, s);
    slice_summary *slices = row_slices(s);
    float best = rank_value(row_best_rank(s));
    /* A row that is not finite may have no guess. */
    uint32_t token = rank_token(row_drawn_rank(s));
    float guess = slices[min(token / SLICE_TOKENS, s.slice_count - 1)].drawn_value;
    share_adjust(values, s, sample);

    float all = 0;
    float above = 0;
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        float weight = fmaxf(exp_fast(values[i] - best), 0); /* 0 for NaN */
        all += weight;
        above += values[i] > guess ? weight : 0;
    }
    all = block_reduce<SLICE_THREADS>(all, sum_of());
    above = block_reduce<SLICE_THREADS>(above, sum_of());
    if (threadIdx.x == 0) {
        slices[blockIdx.y].weight = all;
        slices[blockIdx.y].weight_above_guess = above;
    }
}

static __global__ void __launch_bounds__(WARP) settle_kernel(sampler s)
{
    kernel_begin();
    plan_sample sample = s.samples[blockIdx.x];
    if (!sample_is_guessed(sample) || !sample_is_filtered(sample))
        return;
    float all = 0;
    float above = 0;
    for (uint32_t i = threadIdx.x; i < s.slice_count; i += WARP) {
        all += row_slices(s)[i].weight;
        above += row_slices(s)[i].weight_above_guess;
    }
    all = lanes_reduce<WARP>(all, sum_of());
    above = lanes_reduce<WARP>(above, sum_of());
    if (threadIdx.x == 0)
        s.searches[blockIdx.x].is_settled = above < (sample.top_p - CLOSE_CALL) * all;
}

void guess_launch(const stream *stream, sampler sampler, uint32_t count)
{
    launch(stream, weigh_kernel, grid_over_slices(sampler, count), sampler);
    launch(stream, settle_kernel, {count, WARP}, sampler);
}
