/* A model made of hashes. A token's KV is one word in each cache, called a cell. Each result
 * depends on every cell in its windows, so a single wrong or stale one changes the output. */
#pragma once

#include "kernels/plan.h"
#include "kernels/window.h"
#include "tests/support/tiny_model.h"

enum {
    TOY_FIRST_LETTER = 'a', /* it writes the letters from here, and its end token */
    TOY_LETTERS = 4,
    TOY_END = TINY_MODEL_TURN_END,
    TOY_POISON = '!', /* logits are not finite once this is in the context */
    TOY_LETHAL = '#', /* a step that computes this never ends, or breaks its device */
    TOY_MAX_CONTEXT = 96,
    TOY_MIN_WINDOW = 2, /* so a token sees the one before it, and poison never leaves a context */
    TOY_MASK_WORDS = (TINY_MODEL_TOKENS + 31) / 32,
};

/* The cells that a sequence has read or written so far. */
struct toy_context {
    const struct cache_set *caches;
    bool is_poisoned;
    uint64_t sums[MAX_CACHES][TOY_MAX_CONTEXT + 2]; /* by position: of the cells before it */
};

/* Prepares to go on from `position`. Every earlier cell in its windows must then be added. */
void toy_context_start(struct toy_context *context, const struct cache_set *caches,
                       uint32_t position);
void toy_context_add(struct toy_context *context, uint32_t cache, uint32_t position, uint64_t cell);
/* Computes a token, adds its cells and writes them to `cells`. Returns the state to sample from. */
uint64_t toy_forward(struct toy_context *context, uint32_t position, int32_t token,
                     uint64_t cells[MAX_CACHES]);
/* What one token adds to a sequence's penalty counts. */
uint64_t toy_count(int32_t token, bool is_prompt);

/* Only the plan's biases and masks are read. */
struct plan_result toy_sample(uint64_t state, uint64_t counts, const struct plan_sample *sample,
                              const struct plan *plan);
