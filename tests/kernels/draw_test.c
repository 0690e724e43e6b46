/* Draws follow the rule in kernels/plan.h. */
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/distribution.h"

enum {
    SMALL_VOCABULARY = 41,
};

struct controls {
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    bool biased;
    uint32_t mask_one_in;
};

/* The first few suit a large vocabulary too. */
static const struct controls all_controls[] = {
    {0, 0, 1, 0, false, 0},
    {1, 0, 1, 0, false, 0},
    {0.8F, 0, 0.9F, 0, false, 0},
    {2, 50, 1, 0, true, 0},
    {1.5F, 40, 0.7F, 0, true, 0},
    {1, 0, 1, 0.05F, false, 0},
    {4, 20000, 0.95F, 0.01F, false, 0},
    {0, 3, 0.5F, 0.5F, true, 0},
    {1, 1, 1, 0, false, 0},
    {50, 2, 1, 0, false, 0},
    {50, 9, 1, 0, false, 0},
    {50, 36, 1, 0, true, 0},
    {3, 37, 1, 0, false, 0},
    {3, 0, 0.3F, 0, false, 0},
    {1, 0, 1e-9F, 0, false, 0},
    {1, 0, FLT_MIN, 0, false, 0},
    {1, 0, 0.999F, 0, true, 0},
    {2, 12, 0.6F, 0, false, 0},
    {2, 0, 1, 1, false, 0},
    {2, 0, 0.8F, 0.6F, false, 0},
    {0.01F, 0, 1, 0, false, 0},
    {1, 0, 1, 0, true, 0},
};

/* Bans the likeliest token, lifts two others, and favours one that may never be drawn. */
static void biases_add(struct fixed_logits *fixed, enum logit_row row)
{
    int32_t likeliest = 0;
    for (int32_t token = 0; token < (int32_t)fixed->drawable; token++) {
        if (fixed_logits_at(fixed, row, token) > fixed_logits_at(fixed, row, likeliest))
            likeliest = token;
    }
    const troupe_logit_bias biases[] = {
        {likeliest, 100}, /* belongs to no sample */
        {likeliest < 7 ? likeliest + 7 : likeliest - 7, 2.5F},
        {likeliest, -INFINITY},
        {(int32_t)fixed->drawable, 100},
        {likeliest == 0 ? 1 : likeliest - 1, 1.25F},
    };
    memcpy(fixed->harness.step->plan.biases, biases, sizeof biases);
    fixed->harness.step->plan.bias_count = COUNT_OF(biases);
}

/* The mask allows about one token in `one_in`, and the last drawable token. It comes after a word
 * that belongs to no sample. */
static void mask_add(struct fixed_logits *fixed, uint32_t one_in)
{
    struct plan *plan = &fixed->harness.step->plan;
    plan->mask_word_count = 1 + fixed->harness.config.limits.mask_words;
    memset(plan->masks, 0, plan->mask_word_count * sizeof *plan->masks);
    plan->masks[0] = UINT32_MAX;
    for (uint32_t token = 0; token < fixed->drawable; token++) {
        bool is_allowed = draw_bits(one_in, token) % one_in == 0 || token + 1 == fixed->drawable;
        plan->masks[1 + token / 32] |= (uint32_t)is_allowed << token % 32;
    }
}

static const struct plan *draws_add(struct fixed_logits *fixed, enum logit_row row,
                                    struct controls controls, uint32_t count)
{
    const struct plan *plan = harness_begin(&fixed->harness);
    if (controls.biased)
        biases_add(fixed, row);
    if (controls.mask_one_in)
        mask_add(fixed, controls.mask_one_in);
    for (uint32_t slot = 0; slot < count; slot++) {
        struct plan_sample *sample = fixed_logits_add(fixed, slot, row);
        sample->is_masked = sample->first_mask_word = controls.mask_one_in > 0;
        sample->draw_key = draw_key(fixed->vocabulary, slot, fixed->harness.launched);
        sample->temperature = controls.temperature;
        sample->top_k = controls.top_k;
        sample->top_p = controls.top_p;
        sample->min_p = controls.min_p;
        sample->first_bias = controls.biased;
        sample->bias_count = plan->bias_count - sample->first_bias;
    }
    return plan;
}

static void draws_check(struct fixed_logits *fixed, enum logit_row row, struct controls controls,
                        uint32_t count)
{
    const struct plan *plan = draws_add(fixed, row, controls, count);
    struct distribution distribution =
        distribution_of(fixed, row, plan->samples, plan->biases, NULL);
    const struct plan_result *results = harness_run(&fixed->harness);
    uint32_t wrong = 0;
    uint32_t last = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!distribution_allows(&distribution, plan->samples[i].draw_key, results[i].token)) {
            wrong++;
            last = i;
        }
    }
    cr_expect(
        wrong == 0,
        "vocabulary %u, logit row %d, temperature %g, top_k %u, top_p %g, min_p %g, %s: %u of "
        "%u draws are wrong, such as %d for %d",
        fixed->vocabulary, row, controls.temperature, controls.top_k, controls.top_p,
        controls.min_p, controls.biased ? "biased" : "unbiased", wrong, count, results[last].token,
        distribution_draw(&distribution, plan->samples[last].draw_key, distribution.threshold));
    free(distribution.values);
}

static void vocabulary_check(const struct target *target, uint32_t vocabulary, size_t controls,
                             enum logit_row last_row, uint32_t draws)
{
    struct fixed_logits fixed;
    fixed_logits_make(&fixed, target, vocabulary);
    fixed_logits_open(&fixed, target);
    for (enum logit_row row = 0; row <= last_row; row++) {
        for (size_t i = 0; row != LOGITS_POISONED && i < controls; i++)
            draws_check(&fixed, row, all_controls[i], draws);
    }
    fixed_logits_close(&fixed);
}

TARGET_TEST(every_setting_draws_the_token_that_the_reference_gives)
{
    vocabulary_check(target, SMALL_VOCABULARY, COUNT_OF(all_controls), LOGITS_EXTREME, FIXED_SLOTS);
    vocabulary_check(target, 1031, COUNT_OF(all_controls), LOGITS_EXTREME, FIXED_SLOTS / 2);
    vocabulary_check(target, 152064, 7, target_is_gpu(target) ? LOGITS_EXTREME : LOGITS_PEAKED, 8);
}

TARGET_TEST(a_mask_bans_tokens_before_any_filter)
{
    static const uint32_t vocabularies[] = {SMALL_VOCABULARY, 20011};
    static const uint32_t rarities[] = {2, 50, 9000};
    for (size_t v = 0; v < COUNT_OF(vocabularies); v++) {
        struct fixed_logits fixed;
        fixed_logits_make(&fixed, target, vocabularies[v]);
        fixed_logits_open(&fixed, target);
        for (size_t i = 0; i < 7 * COUNT_OF(rarities); i++) {
            struct controls controls = all_controls[i % 7];
            controls.biased = false;
            controls.mask_one_in = rarities[i / 7];
            draws_check(&fixed, LOGITS_BROAD, controls, 8);
            draws_check(&fixed, LOGITS_PEAKED, controls, 8);
        }
        fixed_logits_close(&fixed);
    }
}

/* Unlike the tests above, this does not rely on draw_gumbel. */
static void distribution_check(struct fixed_logits *fixed, struct controls controls)
{
    enum {
        STEPS = 250,
        DRAWS = STEPS * FIXED_SLOTS
    };
    uint32_t seen[SMALL_VOCABULARY] = {0};
    for (int step = 0; step < STEPS; step++) {
        draws_add(fixed, LOGITS_BROAD, controls, FIXED_SLOTS);
        const struct plan_result *results = harness_run(&fixed->harness);
        for (uint32_t i = 0; i < FIXED_SLOTS; i++)
            seen[MIN((uint32_t)results[i].token, fixed->drawable)]++;
    }
    struct distribution distribution =
        distribution_of(fixed, LOGITS_BROAD, fixed->harness.step->plan.samples, NULL, NULL);
    double total = 0;
    for (uint32_t token = 0; token < distribution.count; token++)
        total += distribution.values[token] >= distribution.threshold
                     ? exp(distribution.values[token])
                     : 0;
    for (uint32_t token = 0; token <= distribution.count; token++) {
        bool kept =
            token < distribution.count && distribution.values[token] >= distribution.threshold;
        double expected = kept ? DRAWS * exp(distribution.values[token]) / total : 0;
        cr_expect(fabs(seen[token] - expected) <= 4.5 * sqrt(expected),
                  "top_p %g: token %u came %u times in %d, not about %.0f", controls.top_p, token,
                  seen[token], DRAWS, expected);
    }
    free(distribution.values);
}

TARGET_TEST(draws_come_as_often_as_their_probability)
{
    struct fixed_logits fixed;
    fixed_logits_make(&fixed, target, SMALL_VOCABULARY);
    fixed_logits_open(&fixed, target);
    distribution_check(&fixed, (struct controls){1, 0, 1, 0, false, 0});
    distribution_check(&fixed, (struct controls){0.7F, 20, 0.8F, 0, false, 0});

    /* So cold that a logit divided by it overflows. */
    draws_add(&fixed, LOGITS_PEAKED, (struct controls){1.2e-38F, 0, 1, 0, false, 0}, 2);
    fixed.harness.step->plan.samples[1].temperature = 0;
    const struct plan_result *results = harness_run(&fixed.harness);
    cr_expect(results[0].token == results[1].token, "near temperature 0 drew %d, and greedy %d",
              results[0].token, results[1].token);
    fixed_logits_close(&fixed);
}
