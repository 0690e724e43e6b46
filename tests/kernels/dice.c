/* The embedding is one-hot, the last norm turns it into exactly 1, and the head holds the logits,
 * in values that every format has. */
#include "tests/kernels/dice.h"

#include "kernels/draw.h"

enum {
    HIDDEN = 16,
    PADDING_TOKENS = 4,
};

static double logit_make(enum dice_row row, uint32_t token)
{
    float uniform = draw_signed(row, token);
    switch (row) {
    case DICE_PEAKED:
        return 1.5 * draw_gumbel(row, token) - 3;
    case DICE_TIED:
        return round(2.4 * uniform);
    case DICE_FLAT:
        return -2;
    case DICE_EXTREME:
        return 500 * uniform;
    default:
        return 2 * uniform;
    }
}

void dice_make(struct dice *dice, const struct target *target, uint32_t vocabulary)
{
    struct toy_design design = {
        "dice", HIDDEN, 1, 1, 64, 16, vocabulary, DTYPE_BFLOAT16, .weights = TOY_ZERO,
    };
    struct toy *toy = rig_toy(target, &design);
    *dice = (struct dice){toy, .vocabulary = vocabulary, .drawable = vocabulary - PADDING_TOKENS};
    toy->shape.norm_epsilon = 1e-12F;
    for (uint32_t row = 0; row < DICE_ROWS; row++)
        toy_set(toy, TOY_FINAL_NORM, 0, row, 1 / sqrtf(HIDDEN));
    for (uint32_t token = 0; token < vocabulary; token++) {
        toy_set(toy, TOY_EMBEDDING, token, token % DICE_ROWS, 1);
        for (uint32_t row = 0; row < DICE_ROWS; row++) {
            double logit = token < dice->drawable ? logit_make(row, token) : 6;
            toy_set(toy, TOY_HEAD, token, row, (float)(round(logit * 1024) / 1024));
        }
    }
}

void dice_open(struct dice *dice, const struct target *target)
{
    rig_open(&dice->rig, target, dice->toy,
             (struct rig_options){.max_context = DICE_CONTEXT,
                                  .max_batch = DICE_SLOTS,
                                  .step_tokens = DICE_SLOTS,
                                  .drawable_tokens = dice->drawable});
}

void dice_close(struct dice *dice)
{
    rig_close(&dice->rig);
    toy_free(dice->toy);
}

float dice_logit(const struct dice *dice, enum dice_row row, uint32_t token)
{
    return dice->toy->weights[TOY_HEAD].parts[0].values[(size_t)token * HIDDEN + row];
}

struct plan_sample *dice_add(struct dice *dice, uint32_t slot, int32_t token)
{
    rig_add_span(&dice->rig, slot, 0, &token, 1);
    return rig_add_sample(&dice->rig, 0);
}
