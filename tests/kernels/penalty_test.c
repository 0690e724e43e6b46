/* A slot's penalty counts follow its draws, and can be rebuilt from history. */
#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/distribution.h"

enum {
    VOCABULARY = 29,
    SLOTS = 6,
    STEPS = 240,
    REBUILD_EVERY = 40,
};

/* Powers of two and their neighbours, so that a greedy choice involves no rounding. */
static const struct {
    float repetition;
    float presence;
    float frequency;
    float temperature;
} penalties[SLOTS] = {
    {2, 0, 0, 0},         {1, 1.5F, 0, 0},          {1, 0, 0.25F, 0},
    {4, 0.5F, 0.125F, 0}, {1.3F, 0.7F, 0.3F, 0.9F}, {0.5F, -0.25F, 0.5F, 0},
};

/* A new sequence, with repeats in both its prompt and its output. */
static void history_add(struct plan *plan, struct plan_sample *sample, struct token_history *counts,
                        uint64_t seed)
{
    memset(counts, 0, VOCABULARY * sizeof *counts);
    sample->first_history = plan->history_count;
    sample->history_count = 10;
    sample->history_prompt_count = seed % 2 ? 10 : 5;
    for (uint32_t i = 0; i < sample->history_count; i++) {
        int32_t token = (int32_t)(draw_bits(seed, i - (i % 4 == 3)) % VOCABULARY);
        plan->history[plan->history_count++] = token;
        if (i < sample->history_prompt_count)
            counts[token].in_prompt = true;
        else
            counts[token].in_output++;
    }
}

/* Among the draws that count come given tokens and draws without penalties, which do not. */
static void sample_add(struct fixed_logits *fixed, uint32_t step, uint32_t slot, enum logit_row row,
                       struct token_history *counts)
{
    struct plan_sample *sample = fixed_logits_add(fixed, slot, row);
    sample->draw_key = draw_key(3, slot, step);
    sample->temperature = penalties[slot].temperature;
    sample->repetition_penalty = penalties[slot].repetition;
    sample->presence_penalty = penalties[slot].presence;
    sample->frequency_penalty = penalties[slot].frequency;
    sample->bias_count = slot % 2;
    sample->penalized = true;
    if (step == 0 || step % REBUILD_EVERY == slot)
        history_add(&fixed->harness.step->plan, sample, counts, step / REBUILD_EVERY * 7 + slot);
    else if (step % 7 == 3)
        sample->penalized = false;
    else if (step % 7 == 5)
        sample->given_token = (int32_t)(step % VOCABULARY);
}

TARGET_TEST(penalties_count_draws_and_rebuild_from_history)
{
    struct fixed_logits fixed;
    fixed_logits_make(&fixed, target, VOCABULARY);
    fixed_logits_open(&fixed, target);
    struct token_history counts[SLOTS][VOCABULARY] = {0};
    for (uint32_t step = 0; step < STEPS; step++) {
        enum logit_row row = step % 3 == 0   ? LOGITS_FLAT
                             : step % 3 == 1 ? LOGITS_BROAD
                                             : LOGITS_PEAKED;
        struct plan *plan = harness_begin(&fixed.harness);
        plan->biases[plan->bias_count++] = (troupe_logit_bias){(int32_t)(step % 5), 3};
        for (uint32_t i = 0; i < SLOTS; i++)
            sample_add(&fixed, step, (step + i) % SLOTS, row, counts[(step + i) % SLOTS]);
        const struct plan_result *results = harness_run(&fixed.harness);

        for (uint32_t i = 0; i < SLOTS; i++) {
            const struct plan_sample *sample = &plan->samples[i];
            if (sample->given_token != PLAN_TOKEN_DRAWN)
                continue;
            struct distribution distribution =
                distribution_of(&fixed, row, sample, plan->biases, counts[sample->slot]);
            cr_assert(distribution_allows(&distribution, sample->draw_key, results[i].token),
                      "step %u, slot %u, %u tokens of history: drew %d for %d", step, sample->slot,
                      sample->history_count, results[i].token,
                      distribution_draw(&distribution, sample->draw_key, distribution.threshold));
            counts[sample->slot][results[i].token].in_output += sample->penalized;
            free(distribution.values);
        }
    }
    fixed_logits_close(&fixed);
}
