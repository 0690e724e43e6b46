/* A model made of hashes. Each token's KV is one word, and each result depends on every word of its
 * context, so a single wrong or stale one changes the output. */
#pragma once

#include "kernels/plan.h"
#include "tests/support/tiny_model.h"

enum {
    TOY_FIRST_LETTER = 'a', /* it writes the letters from here, and its end token */
    TOY_LETTERS = 4,
    TOY_END = TINY_MODEL_TURN_END,
    TOY_POISON = '!', /* logits are not finite once this is in the context */
    TOY_LETHAL = '#', /* a step that computes this never ends, or breaks its device */
    TOY_MAX_CONTEXT = 96,
    TOY_MASK_WORDS = (TINY_MODEL_TOKENS + 31) / 32,
};

/* The KV of a token, from the state of the context before it. */
uint64_t toy_cell(uint64_t state, int32_t token);
/* The state of a context, which is 0 when it is empty, with one more cell. */
uint64_t toy_fold(uint64_t state, uint64_t cell);
/* What one token adds to a sequence's penalty counts. */
uint64_t toy_count(int32_t token, bool is_prompt);

/* Only the plan's biases and masks are read. */
struct plan_result toy_sample(uint64_t state, uint64_t counts, const struct plan_sample *sample,
                              const struct plan *plan);
