/* Draws follow the rule in kernels/plan.h. */
#include <stdlib.h>
#include <string.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/rule.h"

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
    {1, 0, 0.999F, 0, true, 0},
    {2, 12, 0.6F, 0, false, 0},
    {2, 0, 1, 1, false, 0},
    {2, 0, 0.8F, 0.6F, false, 0},
    {0.01F, 0, 1, 0, false, 0},
    {1, 0, 1, 0, true, 0},
};

/* Bans the likeliest token, lifts two others, and favours one that may never be drawn. */
static void biases_add(struct dice *dice, enum dice_row row)
{
    int32_t likeliest = 0;
    for (int32_t token = 0; token < (int32_t)dice->drawable; token++) {
        if (dice_logit(dice, row, token) > dice_logit(dice, row, likeliest))
            likeliest = token;
    }
    const troupe_logit_bias biases[] = {
        {likeliest, 100}, /* belongs to no sample */
        {likeliest < 7 ? likeliest + 7 : likeliest - 7, 2.5F},
        {likeliest, -INFINITY},
        {(int32_t)dice->drawable, 100},
        {likeliest == 0 ? 1 : likeliest - 1, 1.25F},
    };
    memcpy(dice->rig.step->plan.biases, biases, sizeof biases);
    dice->rig.step->plan.bias_count = COUNT_OF(biases);
}

/* It follows a word that belongs to no sample, and allows one token in so many, and the last. */
static void mask_add(struct dice *dice, uint32_t one_in)
{
    struct plan *plan = &dice->rig.step->plan;
    plan->mask_word_count = 1 + dice->rig.config.limits.mask_words;
    memset(plan->masks, 0, plan->mask_word_count * sizeof *plan->masks);
    plan->masks[0] = UINT32_MAX;
    for (uint32_t token = 0; token < dice->drawable; token++) {
        bool is_allowed = draw_bits(one_in, token) % one_in == 0 || token + 1 == dice->drawable;
        plan->masks[1 + token / 32] |= (uint32_t)is_allowed << token % 32;
    }
}

static const struct plan *draws_add(struct dice *dice, enum dice_row row, struct controls controls,
                                    uint32_t count)
{
    const struct plan *plan = rig_begin(&dice->rig);
    if (controls.biased)
        biases_add(dice, row);
    if (controls.mask_one_in)
        mask_add(dice, controls.mask_one_in);
    for (uint32_t slot = 0; slot < count; slot++) {
        struct plan_sample *sample = dice_add(dice, slot, row);
        sample->is_masked = sample->first_mask_word = controls.mask_one_in > 0;
        sample->draw_key = draw_key(dice->vocabulary, slot, dice->rig.launched);
        sample->temperature = controls.temperature;
        sample->top_k = controls.top_k;
        sample->top_p = controls.top_p;
        sample->min_p = controls.min_p;
        sample->first_bias = controls.biased;
        sample->bias_count = plan->bias_count - sample->first_bias;
    }
    return plan;
}

static void draws_check(struct dice *dice, enum dice_row row, struct controls controls,
                        uint32_t count)
{
    const struct plan *plan = draws_add(dice, row, controls, count);
    struct rule rule = rule_apply(dice, row, plan->samples, plan->biases, NULL);
    const struct plan_result *results = rig_run(&dice->rig);
    uint32_t wrong = 0;
    uint32_t last = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!rule_allows(&rule, plan->samples[i].draw_key, results[i].token)) {
            wrong++;
            last = i;
        }
    }
    cr_expect(wrong == 0,
              "vocabulary %u, dice row %d, temperature %g, top_k %u, top_p %g, min_p %g, %s: %u of "
              "%u draws are wrong, such as %d for %d",
              dice->vocabulary, row, controls.temperature, controls.top_k, controls.top_p,
              controls.min_p, controls.biased ? "biased" : "unbiased", wrong, count,
              results[last].token, rule_draw(&rule, plan->samples[last].draw_key, rule.floor));
    free(rule.values);
}

static void vocabulary_check(const struct target *target, uint32_t vocabulary, size_t controls,
                             enum dice_row last_row, uint32_t draws)
{
    struct dice dice;
    dice_make(&dice, target, vocabulary);
    dice_open(&dice, target);
    for (enum dice_row row = 0; row <= last_row; row++) {
        for (size_t i = 0; row != DICE_POISONED && i < controls; i++)
            draws_check(&dice, row, all_controls[i], draws);
    }
    dice_close(&dice);
}

TARGET_TEST(every_control_draws_the_token_that_the_rule_gives)
{
    vocabulary_check(target, SMALL_VOCABULARY, COUNT_OF(all_controls), DICE_EXTREME, DICE_SLOTS);
    vocabulary_check(target, 1031, COUNT_OF(all_controls), DICE_EXTREME, DICE_SLOTS / 2);
    vocabulary_check(target, 152064, 7, target_is_gpu(target) ? DICE_EXTREME : DICE_PEAKED, 8);
}

TARGET_TEST(a_mask_bans_tokens_before_any_filter)
{
    static const uint32_t vocabularies[] = {SMALL_VOCABULARY, 20011};
    static const uint32_t rarities[] = {2, 50, 9000};
    for (size_t v = 0; v < COUNT_OF(vocabularies); v++) {
        struct dice dice;
        dice_make(&dice, target, vocabularies[v]);
        dice_open(&dice, target);
        for (size_t i = 0; i < 7 * COUNT_OF(rarities); i++) {
            struct controls controls = all_controls[i % 7];
            controls.biased = false;
            controls.mask_one_in = rarities[i / 7];
            draws_check(&dice, DICE_BROAD, controls, 8);
            draws_check(&dice, DICE_PEAKED, controls, 8);
        }
        dice_close(&dice);
    }
}

/* Unlike the tests above, this does not take draw_gumbel's word for anything. */
static void distribution_check(struct dice *dice, struct controls controls)
{
    enum {
        STEPS = 250,
        DRAWS = STEPS * DICE_SLOTS
    };
    uint32_t seen[SMALL_VOCABULARY] = {0};
    for (int step = 0; step < STEPS; step++) {
        draws_add(dice, DICE_BROAD, controls, DICE_SLOTS);
        const struct plan_result *results = rig_run(&dice->rig);
        for (uint32_t i = 0; i < DICE_SLOTS; i++)
            seen[MIN((uint32_t)results[i].token, dice->drawable)]++;
    }
    struct rule rule = rule_apply(dice, DICE_BROAD, dice->rig.step->plan.samples, NULL, NULL);
    double total = 0;
    for (uint32_t token = 0; token < rule.count; token++)
        total += rule.values[token] >= rule.floor ? exp(rule.values[token]) : 0;
    for (uint32_t token = 0; token <= rule.count; token++) {
        bool kept = token < rule.count && rule.values[token] >= rule.floor;
        double expected = kept ? DRAWS * exp(rule.values[token]) / total : 0;
        cr_expect(fabs(seen[token] - expected) <= 4.5 * sqrt(expected),
                  "top_p %g: token %u came %u times in %d, not about %.0f", controls.top_p, token,
                  seen[token], DRAWS, expected);
    }
    free(rule.values);
}

TARGET_TEST(draws_come_as_often_as_their_probability)
{
    struct dice dice;
    dice_make(&dice, target, SMALL_VOCABULARY);
    dice_open(&dice, target);
    distribution_check(&dice, (struct controls){1, 0, 1, 0, false, 0});
    distribution_check(&dice, (struct controls){0.7F, 20, 0.8F, 0, false, 0});

    /* So cold that a logit divided by it overflows. */
    draws_add(&dice, DICE_PEAKED, (struct controls){1.2e-38F, 0, 1, 0, false, 0}, 2);
    dice.rig.step->plan.samples[1].temperature = 0;
    const struct plan_result *results = rig_run(&dice.rig);
    cr_expect(results[0].token == results[1].token, "near temperature 0 drew %d, and greedy %d",
              results[0].token, results[1].token);
    dice_close(&dice);
}
