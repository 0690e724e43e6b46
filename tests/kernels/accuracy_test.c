/* Every back end computes the model that kernels/program.h describes. */
#include <math.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/designs.h"
#include "tests/kernels/errors.h"
#include "tests/kernels/format.h"
#include "tests/kernels/sequences.h"

static double logprob_error(const double *expected, uint32_t vocabulary, int32_t token, float got)
{
    return (uint32_t)token < vocabulary ? got - expected[token] : NAN;
}

static struct errors rounding_errors(const struct toy *toy, const struct sequences *sequences,
                                     const double *expected, struct rounding rounding)
{
    struct errors errors = {0};
    if (rounding.activations == DTYPE_FLOAT32 && !rounding.fp8_inputs && !rounding.fp8_kv)
        return errors;
    double *rounded =
        reference_logprobs(toy, sequences->tokens[0], sequences->lengths[0], rounding);
    for (size_t i = 0; i < (size_t)sequences->lengths[0] * toy->shape.vocabulary; i++)
        errors_add(&errors, rounded[i] - expected[i], 0);
    free(rounded);
    return errors;
}

static void results_check(const struct toy *toy, const struct sequences *sequences,
                          const double *expected, const struct errors *rounding, const char *how)
{
    uint32_t vocabulary = toy->shape.vocabulary;
    struct tolerance allowed = tolerance_of(rounding);
    struct errors errors = {0};
    uint32_t right = 0;
    for (uint32_t at = 0; at < sequences->lengths[0]; at++) {
        const struct plan_result *result = &sequences->results[0][at];
        const double *row = expected + (size_t)at * vocabulary;
        int32_t given = result->token == sequences->tokens[0][at + 1] ? result->token : -1;
        errors_add(&errors, logprob_error(row, vocabulary, given, result->logprob), at);
        for (const troupe_logprob *top = result->top; top < result->top + SEQUENCE_TOP_LOGPROBS;
             top++)
            errors_add(&errors, logprob_error(row, vocabulary, top->token, top->logprob), at);
        right += errors.largest <= allowed.largest;
    }
    const char *stored = dtype_name(toy->design.stored);
    cr_log_info("%s, %s, %s: largest error %.3g of %.3g, rms %.3g of %.3g", toy->design.name,
                stored, how, errors.largest, allowed.largest, errors_rms(&errors), allowed.rms);
    cr_expect(errors_are_within(&errors, allowed),
              "%s, stored as %s, %s: the first %u of %u positions are right; the largest error is "
              "%.3g at position %u (%.3g allowed), and the rms is %.3g (%.3g allowed)",
              toy->design.name, stored, how, right, sequences->lengths[0], errors.largest,
              errors.largest_at, allowed.largest, errors_rms(&errors), allowed.rms);
}

static void design_check(const struct target *target, const struct toy_design *design)
{
    static const struct schedule schedules[] = {
        {"prefill", UINT32_MAX, 1, 1},
        {"decode", 1, 1, 1},
    };
    struct toy *toy = harness_toy(target, design);
    struct sequences sequences = sequences_new(target, toy, 1);
    uint32_t length = sequences.lengths[0];
    struct harness harness;
    harness_open(
        &harness, target, toy,
        (struct harness_options){.max_context = length, .max_batch = 2, .step_tokens = length});

    reference_avoid_ties(toy, sequences.tokens[0], length, harness_rounding(target, toy));
    double *expected = reference_logprobs(toy, sequences.tokens[0], length, (struct rounding){0});
    struct errors rounding =
        rounding_errors(toy, &sequences, expected, harness_rounding(target, toy));
    for (size_t i = 0; i < COUNT_OF(schedules); i++) {
        if (design->weights == TOY_STORED)
            harness_poison(&harness);
        sequences_run(&sequences, &harness, schedules[i]);
        results_check(toy, &sequences, expected, &rounding, schedules[i].name);
    }
    free(expected);
    harness_close(&harness);
    sequences_free(&sequences);
    toy_free(toy);
}

TARGET_TEST(logprobs_match_the_reference_over_stale_nan)
{
    target_check_designs(target, design_check, toy_designs, toy_design_count);
}

static void format_check(const struct target *target, size_t index)
{
    struct toy_design design = format_design(&toy_formats[index]);
    design.stored = toy_formats[index].is_random ? target->dtype : design.stored;
    design_check(target, &design);
}

TARGET_TEST(quantized_weights_match_the_reference_in_a_whole_model)
{
    target_check_each(target, format_check, 0, toy_format_count);
}

TARGET_TEST(quantized_kv_matches_the_reference_over_stale_nan)
{
    target_check_designs(target, design_check, toy_fp8_kv_designs, toy_fp8_kv_design_count);
}

TARGET_TEST(random_weights_follow_their_seeds)
{
    struct toy_design design = {
        "random weights",      72, 4, 2, 64, 136, 8003, target->dtype, 20, 70, true, true,
        .weights = TOY_RANDOM,
    };
    design_check(target, &design);
}

TARGET_TEST(attention_variants_match_the_reference)
{
    target_check_designs(target, design_check, toy_attention_designs, toy_attention_design_count);
}

static void fp8_kv_check(const struct target *target, const struct toy_design *plain)
{
    struct toy_design design = *plain;
    design.kv_is_fp8 = true;
    design_check(target, &design);
}

TARGET_TEST(attention_variants_in_fp8_match_the_reference)
{
    target_check_designs(target, fp8_kv_check, toy_attention_designs, toy_attention_design_count);
}

OWN_KERNELS_TEST(dense_activations_post_norms_and_caps_match_the_reference)
{
    target_check_designs(target, design_check, toy_dense_designs, toy_dense_design_count);
}

TARGET_TEST(experts_of_each_routing_match_the_reference)
{
    target_check_designs(target, design_check, toy_expert_designs, toy_expert_design_count);
}
