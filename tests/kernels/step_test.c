/* What a device keeps from one step to the next: last tokens, KV blocks and swap. */
#include <stdlib.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/designs.h"
#include "tests/kernels/format.h"
#include "tests/kernels/sequences.h"

enum {
    SLOTS = 3,
    PROMPT_TOKENS = 37,
    PROMPT_BLOCKS = 3,
    OUTPUT_TOKENS = 24,
};

struct fixture {
    struct toy *toy;
    struct harness harness;
    int32_t *prompt;
};

static void fixture_open(struct fixture *fixture, const struct target *target,
                         const struct toy_design *design)
{
    fixture->toy = harness_toy(target, design);
    fixture->prompt = toy_tokens(fixture->toy, PROMPT_TOKENS + SLOTS, 7);
    harness_open(
        &fixture->harness, target, fixture->toy,
        (struct harness_options){.max_context = 64, .max_batch = SLOTS, .step_tokens = 128});
}

static void fixture_close(struct fixture *fixture)
{
    harness_close(&fixture->harness);
    toy_free(fixture->toy);
    free(fixture->prompt);
}

/* The slots change rows from step to step, so a device cannot take a row for a slot. */
static uint32_t slot_at(uint32_t step, uint32_t row)
{
    return (step + row) % SLOTS;
}

/* `before` is the previous step's results, or NULL to leave the tokens to the device. */
static void generation_launch(struct fixture *fixture, uint32_t step,
                              const struct plan_result *before)
{
    struct harness *harness = &fixture->harness;
    harness_begin(harness);
    for (uint32_t row = 0; row < SLOTS; row++) {
        uint32_t slot = slot_at(step, row);
        int32_t token = before ? before[(row + 1) % SLOTS].token : PLAN_TOKEN_FROM_SLOT;
        if (step == 0)
            harness_add_span(harness, slot, 0, fixture->prompt + slot, PROMPT_TOKENS);
        else
            harness_add_span(harness, slot, PROMPT_TOKENS + step - 1, &token, 1);
        struct plan_sample *sample = harness_add_sample(harness, step == 0 ? PROMPT_TOKENS - 1 : 0);
        sample->temperature = 1;
        sample->draw_key = draw_key(1, slot, step);
        sample->bias_count = 1;
    }
    harness->step->plan.biases[harness->step->plan.bias_count++] =
        (troupe_logit_bias){TOY_POISON, -INFINITY};
    harness_launch(harness);
}

static void overlap_check(struct fixture *fixture)
{
    struct plan_result expected[OUTPUT_TOKENS][SLOTS];
    for (uint32_t step = 0; step < OUTPUT_TOKENS; step++) {
        generation_launch(fixture, step, step ? expected[step - 1] : NULL);
        const struct plan_result *results = harness_wait(&fixture->harness);
        for (uint32_t row = 0; row < SLOTS; row++) {
            cr_assert(results[row].token >= 0, "step %u drew %d", step, results[row].token);
            expected[step][row] = results[row];
        }
    }
    harness_poison(&fixture->harness);
    generation_launch(fixture, 0, NULL);
    for (uint32_t step = 0; step < OUTPUT_TOKENS; step++) {
        if (step + 1 < OUTPUT_TOKENS)
            generation_launch(fixture, step + 1, NULL);
        const struct plan_result *results = harness_wait(&fixture->harness);
        for (uint32_t row = 0; row < SLOTS; row++) {
            const struct plan_result *want = &expected[step][row];
            cr_assert(results_identical(&results[row], want, 0),
                      "step %u, slot %u: token %d at %.9g, but %d at %.9g one step at a time", step,
                      slot_at(step, row), results[row].token, results[row].logprob, want->token,
                      want->logprob);
        }
    }
}

TARGET_TEST(two_steps_in_flight_pass_tokens_through_slots)
{
    struct fixture fixture;
    fixture_open(&fixture, target, &toy_designs[2]);
    overlap_check(&fixture);
    fixture_close(&fixture);
}

static void last_token_add(struct fixture *fixture, uint32_t slot)
{
    harness_add_span(&fixture->harness, slot, PROMPT_TOKENS, fixture->prompt + PROMPT_TOKENS, 1);
    harness_add_sample(&fixture->harness, 0)->top_logprobs = TROUPE_MAX_TOP_LOGPROBS;
}

static void swap_add(struct harness *harness, uint32_t slot, bool to_swap)
{
    for (uint32_t i = 0; i < PROMPT_BLOCKS; i++)
        harness_add_copy(harness, harness_table(harness, slot)[i], PROMPT_BLOCKS - i, to_swap);
}

static void last_token_expect(struct fixture *fixture, uint32_t slot,
                              const struct plan_result *expected, const char *when)
{
    last_token_add(fixture, slot);
    const struct plan_result *got = harness_run(&fixture->harness);
    cr_expect(results_identical(got, expected, TROUPE_MAX_TOP_LOGPROBS),
              "%s, %s: token %d at %.9g, not %d at %.9g", fixture->toy->design.name, when,
              got->token, got->logprob, expected->token, expected->logprob);
}

static void swap_check(const struct target *target, const struct toy_design *design)
{
    struct fixture fixture;
    fixture_open(&fixture, target, design);
    struct harness *harness = &fixture.harness;

    /* A step with no samples, and straight behind it one with only copies. */
    harness_begin(harness);
    harness_add_span(harness, 0, 0, fixture.prompt, PROMPT_TOKENS);
    harness_launch(harness);
    harness_begin(harness);
    swap_add(harness, 0, true);
    harness_launch(harness);
    harness_wait(harness);
    harness_wait(harness);

    harness_begin(harness);
    last_token_add(&fixture, 0);
    struct plan_result expected = *harness_run(harness);
    harness_poison(harness);
    harness_begin(harness);
    harness_run(harness); /* an empty plan */

    harness_begin(harness);
    swap_add(harness, 1, false);
    last_token_expect(&fixture, 1, &expected, "swapped in by the step that reads it");

    /* Copies run in order. These overwrite swap, fill it again and read it, and then overwrite
     * their source. */
    harness_begin(harness);
    swap_add(harness, 0, true);
    swap_add(harness, 1, true);
    swap_add(harness, 2, false);
    harness_add_copy(harness, harness_table(harness, 1)[0], 0, false);
    last_token_expect(&fixture, 2, &expected, "moved through swap within one step");

    /* Copies also run before the step's own writes. */
    harness_begin(harness);
    swap_add(harness, 2, true);
    harness_add_span(harness, 2, 0, fixture.prompt + 1, PROMPT_TOKENS);
    harness_run(harness);
    harness_begin(harness);
    swap_add(harness, 0, false);
    last_token_expect(&fixture, 0, &expected, "swapped out by the step that reuses its blocks");
    fixture_close(&fixture);
}

TARGET_TEST(swapped_blocks_come_back_with_the_same_bits)
{
    swap_check(target, &toy_designs[2]);
}

TARGET_TEST(quantized_kv_comes_back_from_swap_with_the_same_bits)
{
    for (size_t i = 0; i < toy_fp8_kv_design_count; i++)
        swap_check(target, &toy_fp8_kv_designs[i]);
}

TARGET_TEST(attention_layers_of_different_heads_come_back_from_swap)
{
    struct toy_design design = toy_attention_designs[3];
    swap_check(target, &design);
    design.kv_is_fp8 = true;
    swap_check(target, &design);
}

static void neighbours_check(const struct target *target, const struct toy_design *design)
{
    struct fixture fixture;
    fixture_open(&fixture, target, design);
    const char *name = design->name;
    struct harness *harness = &fixture.harness;
    harness_begin(harness);
    harness_add_span(harness, 0, 0, fixture.prompt, PROMPT_TOKENS);
    harness_add_sample(harness, PROMPT_TOKENS - 1);
    struct plan_result expected = *harness_run(harness);

    harness_begin(harness);
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        harness_add_span(harness, slot, 0, fixture.prompt, PROMPT_TOKENS);
        harness_add_sample(harness, PROMPT_TOKENS - 1);
    }
    harness->step->plan.tokens[PROMPT_TOKENS] = TOY_POISON;
    const struct plan_result *results = harness_run(harness);
    cr_expect(results[1].token == PLAN_TOKEN_NOT_FINITE, "%s: NaN gave token %d", name,
              results[1].token);
    cr_expect(results_identical(&results[0], &expected, 0), "%s: the one before it changed", name);
    cr_expect(results_identical(&results[2], &expected, 0), "%s: the one after it changed", name);
    fixture_close(&fixture);
}

TARGET_TEST(nan_in_one_sequence_leaves_its_neighbours_alone)
{
    neighbours_check(target, &toy_designs[2]);
}

TARGET_TEST(experts_keep_nan_in_one_sequence_from_its_neighbours)
{
    for (size_t i = 0; i < toy_expert_design_count; i++)
        neighbours_check(target, &toy_expert_designs[i]);
}

TARGET_TEST(quantized_nan_in_one_sequence_leaves_its_neighbours_alone)
{
    for (size_t i = 0; i < toy_format_count; i++) {
        struct toy_design design = format_design(&toy_formats[i]);
        design.kv_is_fp8 = true;
        if (i == 0 || toy_formats[i].family != toy_formats[i - 1].family)
            neighbours_check(target, &design);
    }
}

/* Rounding stops at the largest code, so only the scale can carry an infinity on. */
TARGET_TEST(quantized_kv_does_not_hide_an_infinity)
{
    for (uint32_t part = 1; part <= 2; part++) {
        struct toy *toy = harness_toy(target, &toy_fp8_kv_designs[0]);
        toy_tensor_set(toy, &toy->weights[TOY_QKV].biases[part], 0, 70, INFINITY);
        struct harness harness;
        harness_open(&harness, target, toy,
                     (struct harness_options){.max_context = 4, .max_batch = 1, .step_tokens = 4});
        harness_begin(&harness);
        harness_add_span(&harness, 0, 0, (int32_t[]){2, 3}, 2);
        harness_add_sample(&harness, 1);
        cr_expect_eq(harness_run(&harness)->token, PLAN_TOKEN_NOT_FINITE, "in a %s",
                     part == 1 ? "key" : "value");
        harness_close(&harness);
        toy_free(toy);
    }
}
