/* The toy model's arithmetic. The low bit of a state or cell says that it is poisoned. */
#include "tests/simulator/toy_model.h"

#include "kernels/draw.h"

uint64_t toy_cell(uint64_t state, int32_t token)
{
    return draw_bits(state, (uint64_t)token) << 1 | (token == TOY_POISON);
}

uint64_t toy_fold(uint64_t state, uint64_t cell)
{
    return draw_bits(state, cell) << 1 | ((state | cell) & 1);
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
