/* The embedding is one-hot, and the last norm scales that one element to exactly 1. The head then
 * holds the logits, in values that every dtype has exactly. */
#include "tests/kernels/fixed_logits.h"

#include "kernels/draw.h"

enum {
    HIDDEN = 16,
    PADDING_TOKENS = 4,
};

static double logit_make(enum logit_row row, uint32_t token)
{
    float uniform = draw_signed(row, token);
    switch (row) {
    case LOGITS_PEAKED:
        return 1.5 * draw_gumbel(row, token) - 3;
    case LOGITS_TIED:
        return round(2.4 * uniform);
    case LOGITS_FLAT:
        return -2;
    case LOGITS_EXTREME:
        return 500 * uniform;
    default:
        return 2 * uniform;
    }
}

void fixed_logits_make(struct fixed_logits *fixed, const struct target *target, uint32_t vocabulary)
{
    struct toy_design design = {
        "fixed logits", HIDDEN, 1, 1, 64, 16, vocabulary, DTYPE_BFLOAT16, .weights = TOY_ZERO,
    };
    struct toy *toy = harness_toy(target, &design);
    *fixed = (struct fixed_logits){toy, .vocabulary = vocabulary,
                                   .drawable = vocabulary - PADDING_TOKENS};
    toy->shape.norm_epsilon = 1e-12F;
    for (uint32_t row = 0; row < LOGIT_ROW_COUNT; row++)
        toy_set(toy, TOY_FINAL_NORM, 0, row, 1 / sqrtf(HIDDEN));
    for (uint32_t token = 0; token < vocabulary; token++) {
        toy_set(toy, TOY_EMBEDDING, token, token % LOGIT_ROW_COUNT, 1);
        for (uint32_t row = 0; row < LOGIT_ROW_COUNT; row++) {
            double logit = token < fixed->drawable ? logit_make(row, token) : 6;
            toy_set(toy, TOY_HEAD, token, row, (float)(round(logit * 1024) / 1024));
        }
    }
}

void fixed_logits_open(struct fixed_logits *fixed, const struct target *target)
{
    harness_open(&fixed->harness, target, fixed->toy,
                 (struct harness_options){.max_context = FIXED_CONTEXT,
                                          .max_batch = FIXED_SLOTS,
                                          .step_tokens = FIXED_SLOTS,
                                          .drawable_tokens = fixed->drawable});
}

void fixed_logits_close(struct fixed_logits *fixed)
{
    harness_close(&fixed->harness);
    toy_free(fixed->toy);
}

float fixed_logits_at(const struct fixed_logits *fixed, enum logit_row row, uint32_t token)
{
    return fixed->toy->weights[TOY_HEAD].parts[0].values[(size_t)token * HIDDEN + row];
}

struct plan_sample *fixed_logits_add(struct fixed_logits *fixed, uint32_t slot, int32_t token)
{
    harness_add_span(&fixed->harness, slot, 0, &token, 1);
    return harness_add_sample(&fixed->harness, 0);
}
