/* The toy model's arithmetic. The low bit of a state or cell says that it is poisoned. */
#include "tests/simulator/toy_model.h"

#include "kernels/draw.h"

void toy_context_start(struct toy_context *context, const struct cache_set *caches,
                       uint32_t position)
{
    context->caches = caches;
    context->is_poisoned = false;
    for (uint32_t cache = 0; cache < caches->count; cache++)
        context->sums[cache][window_start(position, caches->windows[cache])] = 0;
}

/* The weight makes a sum depend on the order of its cells. */
void toy_context_add(struct toy_context *context, uint32_t cache, uint32_t position, uint64_t cell)
{
    context->sums[cache][position + 1] = context->sums[cache][position] + cell * (2 * position + 1);
    context->is_poisoned |= cell & 1;
}

uint64_t toy_forward(struct toy_context *context, uint32_t position, int32_t token,
                     uint64_t cells[MAX_CACHES])
{
    const struct cache_set *caches = context->caches;
    uint64_t key = (uint64_t)token;
    for (uint32_t cache = 0; cache < caches->count; cache++) {
        const uint64_t *sums = context->sums[cache];
        key = draw_bits(key, sums[position] - sums[window_start(position, caches->windows[cache])]);
    }
    bool is_poisoned = context->is_poisoned || token == TOY_POISON;
    for (uint32_t cache = 0; cache < caches->count; cache++) {
        cells[cache] = draw_bits(key, cache) << 1 | is_poisoned;
        toy_context_add(context, cache, position, cells[cache]);
    }
    return key << 1 | is_poisoned;
}

uint64_t toy_count(int32_t token, bool is_prompt)
{
    return draw_bits(is_prompt, (uint64_t)token);
}

static bool is_banned(int32_t token, const struct plan_sample *sample, const struct plan *plan)
{
    for (uint32_t i = sample->first_bias; i < sample->first_bias + sample->bias_count; i++) {
        if (plan->biases[i].token == token && isinf(plan->biases[i].bias))
            return true;
    }
    return sample->is_masked &&
           !(plan->masks[sample->first_mask_word + token / 32] >> token % 32 & 1);
}

/* The letter that a bias favours, or 0. Output that is mostly one letter can often be guessed. */
static int32_t favourite_find(const struct plan_sample *sample, const struct plan *plan)
{
    for (uint32_t i = sample->first_bias; i < sample->first_bias + sample->bias_count; i++) {
        if (plan->biases[i].bias > 0 && !is_banned(plan->biases[i].token, sample, plan))
            return plan->biases[i].token;
    }
    return 0;
}

static int32_t token_draw(uint64_t state, uint64_t counts, const struct plan_sample *sample,
                          const struct plan *plan)
{
    uint64_t key = state + (sample->penalized ? counts : 0);
    key += sample->temperature > 0 ? sample->draw_key : 0;
    int32_t favourite = favourite_find(sample, plan);
    for (uint64_t attempt = 0;; attempt++) {
        uint64_t bits = draw_bits(key, attempt);
        int32_t token = TOY_FIRST_LETTER + (int32_t)(bits % TOY_LETTERS);
        if (favourite && (bits >> 8) % 4 > 0)
            token = favourite;
        if ((bits >> 32) % 40 == 0)
            token = TOY_END;
        if ((bits >> 32) % 1000 == 1)
            token = TOY_POISON;
        if (!is_banned(token, sample, plan))
            return token;
    }
}

struct plan_result toy_sample(uint64_t state, uint64_t counts, const struct plan_sample *sample,
                              const struct plan *plan)
{
    if (state & 1)
        return (struct plan_result){.token = PLAN_TOKEN_NOT_FINITE};
    struct plan_result result = {sample->given_token, .logprob = -(float)(state >> 40)};
    if (sample->given_token == PLAN_TOKEN_DRAWN)
        result.token = token_draw(state, counts, sample, plan);
    return result;
}
