/* What a device keeps from one step to the next: last tokens, KV blocks and swap. */
#include <stdlib.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/format.h"
#include "tests/kernels/script.h"

enum {
    SLOTS = 3,
    PROMPT_TOKENS = 37,
    PROMPT_BLOCKS = 3,
    OUTPUT_TOKENS = 24,
};

struct stage {
    struct toy *toy;
    struct rig rig;
    int32_t *prompt;
};

static void stage_open(struct stage *stage, const struct target *target,
                       const struct toy_design *design)
{
    stage->toy = rig_toy(target, design);
    stage->prompt = toy_tokens(stage->toy, PROMPT_TOKENS + SLOTS, 7);
    rig_open(&stage->rig, target, stage->toy,
             (struct rig_options){.max_context = 64, .max_batch = SLOTS, .step_tokens = 128});
}

static void stage_close(struct stage *stage)
{
    rig_close(&stage->rig);
    toy_free(stage->toy);
    free(stage->prompt);
}

/* The slots trade places from step to step, so a row is no guide to a slot. */
static uint32_t slot_at(uint32_t step, uint32_t row)
{
    return (step + row) % SLOTS;
}

/* `before` is the previous step's results, or NULL to leave the tokens to the device. */
static void generation_launch(struct stage *stage, uint32_t step, const struct plan_result *before)
{
    struct rig *rig = &stage->rig;
    rig_begin(rig);
    for (uint32_t row = 0; row < SLOTS; row++) {
        uint32_t slot = slot_at(step, row);
        int32_t token = before ? before[(row + 1) % SLOTS].token : PLAN_TOKEN_FROM_SLOT;
        if (step == 0)
            rig_add_span(rig, slot, 0, stage->prompt + slot, PROMPT_TOKENS);
        else
            rig_add_span(rig, slot, PROMPT_TOKENS + step - 1, &token, 1);
        struct plan_sample *sample = rig_add_sample(rig, step == 0 ? PROMPT_TOKENS - 1 : 0);
        sample->temperature = 1;
        sample->draw_key = draw_key(1, slot, step);
        sample->bias_count = 1;
    }
    rig->step->plan.biases[rig->step->plan.bias_count++] =
        (troupe_logit_bias){TOY_POISON, -INFINITY};
    rig_launch(rig);
}

static void overlap_check(struct stage *stage)
{
    struct plan_result expected[OUTPUT_TOKENS][SLOTS];
    for (uint32_t step = 0; step < OUTPUT_TOKENS; step++) {
        generation_launch(stage, step, step ? expected[step - 1] : NULL);
        const struct plan_result *results = rig_wait(&stage->rig);
        for (uint32_t row = 0; row < SLOTS; row++) {
            cr_assert(results[row].token >= 0, "step %u drew %d", step, results[row].token);
            expected[step][row] = results[row];
        }
    }
    rig_poison(&stage->rig);
    generation_launch(stage, 0, NULL);
    for (uint32_t step = 0; step < OUTPUT_TOKENS; step++) {
        if (step + 1 < OUTPUT_TOKENS)
            generation_launch(stage, step + 1, NULL);
        const struct plan_result *results = rig_wait(&stage->rig);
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
    struct stage stage;
    stage_open(&stage, target, &toy_designs[2]);
    overlap_check(&stage);
    stage_close(&stage);
}

static void last_token_add(struct stage *stage, uint32_t slot)
{
    rig_add_span(&stage->rig, slot, PROMPT_TOKENS, stage->prompt + PROMPT_TOKENS, 1);
    rig_add_sample(&stage->rig, 0)->top_logprobs = TROUPE_MAX_TOP_LOGPROBS;
}

static void swap_add(struct rig *rig, uint32_t slot, bool to_swap)
{
    for (uint32_t i = 0; i < PROMPT_BLOCKS; i++)
        rig_add_copy(rig, rig_table(rig, slot)[i], PROMPT_BLOCKS - i, to_swap);
}

static void last_token_expect(struct stage *stage, uint32_t slot,
                              const struct plan_result *expected, const char *when)
{
    last_token_add(stage, slot);
    const struct plan_result *got = rig_run(&stage->rig);
    cr_expect(results_identical(got, expected, TROUPE_MAX_TOP_LOGPROBS),
              "%s, %s: token %d at %.9g, not %d at %.9g", stage->toy->design.name, when, got->token,
              got->logprob, expected->token, expected->logprob);
}

static void swap_check(const struct target *target, const struct toy_design *design)
{
    struct stage stage;
    stage_open(&stage, target, design);
    struct rig *rig = &stage.rig;

    /* A step with no samples, and straight behind it one with only copies. */
    rig_begin(rig);
    rig_add_span(rig, 0, 0, stage.prompt, PROMPT_TOKENS);
    rig_launch(rig);
    rig_begin(rig);
    swap_add(rig, 0, true);
    rig_launch(rig);
    rig_wait(rig);
    rig_wait(rig);

    rig_begin(rig);
    last_token_add(&stage, 0);
    struct plan_result expected = *rig_run(rig);
    rig_poison(rig);
    rig_begin(rig);
    rig_run(rig); /* an empty plan */

    rig_begin(rig);
    swap_add(rig, 1, false);
    last_token_expect(&stage, 1, &expected, "swapped in by the step that reads it");

    /* Copies run in order: swap is spoilt, filled again, and read, and their source is spoilt. */
    rig_begin(rig);
    swap_add(rig, 0, true);
    swap_add(rig, 1, true);
    swap_add(rig, 2, false);
    rig_add_copy(rig, rig_table(rig, 1)[0], 0, false);
    last_token_expect(&stage, 2, &expected, "moved through swap within one step");

    /* And before the step's own writes. */
    rig_begin(rig);
    swap_add(rig, 2, true);
    rig_add_span(rig, 2, 0, stage.prompt + 1, PROMPT_TOKENS);
    rig_run(rig);
    rig_begin(rig);
    swap_add(rig, 0, false);
    last_token_expect(&stage, 0, &expected, "swapped out by the step that reuses its blocks");
    stage_close(&stage);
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

static void neighbours_check(const struct target *target, const struct toy_design *design)
{
    struct stage stage;
    stage_open(&stage, target, design);
    const char *name = design->name;
    struct rig *rig = &stage.rig;
    rig_begin(rig);
    rig_add_span(rig, 0, 0, stage.prompt, PROMPT_TOKENS);
    rig_add_sample(rig, PROMPT_TOKENS - 1);
    struct plan_result expected = *rig_run(rig);

    rig_begin(rig);
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        rig_add_span(rig, slot, 0, stage.prompt, PROMPT_TOKENS);
        rig_add_sample(rig, PROMPT_TOKENS - 1);
    }
    rig->step->plan.tokens[PROMPT_TOKENS] = TOY_POISON;
    const struct plan_result *results = rig_run(rig);
    cr_expect(results[1].token == PLAN_TOKEN_NOT_FINITE, "%s: NaN gave token %d", name,
              results[1].token);
    cr_expect(results_identical(&results[0], &expected, 0), "%s: the one before it changed", name);
    cr_expect(results_identical(&results[2], &expected, 0), "%s: the one after it changed", name);
    stage_close(&stage);
}

TARGET_TEST(nan_in_one_sequence_spares_its_neighbours)
{
    neighbours_check(target, &toy_designs[2]);
}

TARGET_TEST(quantized_nan_in_one_sequence_spares_its_neighbours)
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
        struct toy *toy = rig_toy(target, &toy_fp8_kv_designs[0]);
        toy_tensor_set(toy, &toy->weights[TOY_QKV].biases[part], 0, 70, INFINITY);
        struct rig rig;
        rig_open(&rig, target, toy,
                 (struct rig_options){.max_context = 4, .max_batch = 1, .step_tokens = 4});
        rig_begin(&rig);
        rig_add_span(&rig, 0, 0, (int32_t[]){2, 3}, 2);
        rig_add_sample(&rig, 1);
        cr_expect_eq(rig_run(&rig)->token, PLAN_TOKEN_NOT_FINITE, "in a %s",
                     part == 1 ? "key" : "value");
        rig_close(&rig);
        toy_free(toy);
    }
}
