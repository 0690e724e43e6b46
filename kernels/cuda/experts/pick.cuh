/* A warp picks one row's experts, as kernels/routing.h defines. */
#pragma once

#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/kernel.cuh"

constexpr uint32_t NO_KEY = 0;
constexpr uint32_t SIGN_BIT = 0x80000000;

/* An integer above NO_KEY that sorts as the number does. */
__device__ inline uint32_t key_of(float number)
{
    uint32_t bits = __float_as_uint(number + 0.0F); /* so that -0 ties with 0 */
    return max(bits & SIGN_BIT ? ~bits : bits | SIGN_BIT, NO_KEY + 1);
}

__device__ inline float key_number(uint32_t key)
{
    return __uint_as_float(key & SIGN_BIT ? key ^ SIGN_BIT : ~key);
}

__device__ inline uint32_t warp_max(uint32_t value)
{
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    return lanes_reduce<WARP>(uint64_t{value}, max_of());
#endif
}

struct candidate {
    uint32_t key = NO_KEY;
    uint32_t expert = 0;
    float score = 0;
};

/* A lane holds every 32nd expert, COUNT of them. */
template <int COUNT> struct candidates {
    uint32_t keys[COUNT];
    float scores[COUNT];

    static __device__ uint32_t expert(int i)
    {
        return i * WARP + threadIdx.x % WARP;
    }

    /* Every lane gets the best of the experts that `admits`. */
    template <typename Admits> __device__ candidate best(Admits admits) const
    {
        candidate own;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (keys[i] > own.key && admits(expert(i)))
                own = {keys[i], expert(i), scores[i]};
        }
        uint32_t key = warp_max(own.key);
        uint32_t winner = ~warp_max(own.key == key ? ~own.expert : 0);
        return {key, winner, __shfl_sync(ALL_LANES, own.score, winner % WARP)};
    }

    template <typename Drops> __device__ void drop(Drops drops)
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            keys[i] = drops(expert(i)) ? NO_KEY : keys[i];
    }

    /* Lane g ranks group g. */
    __device__ void groups_limit(const routing &routing)
    {
        uint32_t lane = threadIdx.x % WARP;
        uint32_t size = routing.experts / routing.groups;
        uint32_t own_key = NO_KEY;
        for (uint32_t group = 0; group < routing.groups; group++) {
            auto is_member = [&](uint32_t e) { return e - group * size < size; };
            candidate first = best(is_member);
            candidate second = best([&](uint32_t e) { return is_member(e) && e != first.expert; });
            if (lane == group)
                own_key = key_of(key_number(first.key) + key_number(second.key));
        }
        uint32_t better = 0;
        for (uint32_t group = 0; group < routing.groups; group++) {
            uint32_t key = __shfl_sync(ALL_LANES, own_key, group);
            better += key > own_key || (key == own_key && group < lane);
        }
        uint32_t kept = __ballot_sync(ALL_LANES, better < routing.best_groups);
        drop([&](uint32_t e) { return !(kept >> min(e / size, WARP - 1) & 1); });
    }

    /* Returns false if a logit is not finite. Other SMs have just written the logits. */
    __device__ bool load(const router &r, uint32_t row)
    {
        const float *logits = r.routes.logits + size_t{row} * r.routing.experts;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scores[i] = expert(i) < r.routing.experts ? __ldcg(logits + expert(i)) : 0;
        bool is_finite = true;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            bool exists = expert(i) < r.routing.experts;
            is_finite &= isfinite(scores[i]);
            if (r.routing.scoring == SCORING_SIGMOID)
                scores[i] = 1 / (1 + expf(-scores[i]));
            float bias = exists && r.choice_bias ? r.choice_bias[expert(i)] : 0;
            keys[i] = exists ? key_of(scores[i] + bias) : NO_KEY;
        }
        return __all_sync(ALL_LANES, is_finite);
    }

    /* The sum of exp(logit - largest) over all experts. */
    __device__ float exponentials_sum(const routing &routing, float largest) const
    {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sum += expert(i) < routing.experts ? expf(scores[i] - largest) : 0;
        return lanes_reduce<WARP>(sum, sum_of());
    }
};

/* Lane p ends with pick p. With a softmax, a candidate's score is still its logit. */
template <int COUNT>
__device__ inline void row_pick(const router &r, uint32_t row, uint32_t *experts)
{
    constexpr float LEAST_SUM = 1e-20F; /* sigmoids may all be 0 */
    const routing &routing = r.routing;
    uint32_t lane = threadIdx.x % WARP;
    bool is_live = !r.step_rows || r.step_rows[row].is_live;
    candidates<COUNT> all;
    bool is_finite = all.load(r, row);
    if (routing.groups != routing.best_groups)
        all.groups_limit(routing);
    candidate own;
    for (uint32_t pick = 0; pick < routing.picks; pick++) {
        candidate best = all.best([](uint32_t) { return true; });
        all.drop([&](uint32_t e) { return e == best.expert; });
        own = lane == pick ? best : own;
    }
    float expert_scale = r.expert_scales ? r.expert_scales[own.expert] : 1;
    float sum = 1;
    if (routing.scoring == SCORING_SOFTMAX) {
        float largest = __shfl_sync(ALL_LANES, own.score, 0);
        own.score = expf(own.score - largest);
        sum = routing.normalizes ? 1 : all.exponentials_sum(routing, largest);
    }
    if (routing.normalizes)
        sum = lanes_reduce<WARP>(lane < routing.picks ? own.score : 0, sum_of()) + LEAST_SUM;
    if (lane >= routing.picks)
        return;
    uint32_t index = row * routing.picks + lane;
    float weight = is_finite ? own.score / sum * r.scale * expert_scale : NAN;
    r.routes.weights[index] = is_live ? weight : 0;
    experts[index] = r.routes.experts[index] = is_live ? own.expert : NO_EXPERT;
}

/* Writes the row's weights and experts to the routes, and its experts to `experts` too. */
__device__ inline void row_pick(const router &r, uint32_t row, uint32_t *experts)
{
    static_assert(MAX_PICKS <= WARP && MAX_EXPERT_GROUPS <= WARP);
    if (r.routing.experts <= 4 * WARP)
        row_pick<4>(r, row, experts);
    else
        row_pick<MAX_EXPERTS / WARP>(r, row, experts);
}
