/* Every row of every step is sampled. */
#include "tests/kernels/repeated.h"

#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/errors.h"
#include "tests/kernels/sequences.h"

/* On both sides of each size at which kernels change. */
static const uint32_t gpu_row_counts[] = {1,  2,  7,  8,   9,   15,  16,  17,  31,  32,  33,  63,
                                          64, 65, 97, 127, 128, 129, 255, 256, 257, 385, 512, 513};
static const uint32_t cpu_row_counts[] = {1, 2, 3, 8, 9, 17, 100};

struct fixture {
    const char *name;
    struct harness harness;
    int32_t *tokens;
    uint32_t length;
    uint32_t rows; /* of the largest step */
    uint32_t vocabulary;
};

/* Scores a different token at each position and, if `shift` says so, in each slot. */
static const struct plan_result *step_run(struct fixture *fixture, uint32_t rows, uint32_t first,
                                          uint32_t shift)
{
    harness_begin(&fixture->harness);
    for (uint32_t row = 0; row < rows; row++) {
        uint32_t slot = row / fixture->length;
        uint32_t position = row % fixture->length;
        if (position == 0)
            harness_add_span(&fixture->harness, slot, 0, fixture->tokens,
                             MIN(fixture->length, rows - row));
        struct plan_sample *sample = harness_add_sample(&fixture->harness, position);
        sample->given_token =
            (int32_t)((first + 17 * position + slot * shift) % fixture->vocabulary);
        sample->top_logprobs = SEQUENCE_TOP_LOGPROBS;
    }
    return harness_run(&fixture->harness);
}

/* On a GPU, every logprob is read. The CPU's tolerance is so tight that a wrong output shows in all
 * the others, through the norm and the softmax, so one step is enough. */
static void accuracy_check(struct fixture *fixture, const struct target *target)
{
    const struct toy *toy = fixture->harness.toy;
    struct rounding rounding = harness_rounding(target, toy);
    struct rounding only_fp8 = {DTYPE_FLOAT32, rounding.fp8_inputs, rounding.fp8_kv};
    double *expected = reference_logprobs(toy, fixture->tokens, fixture->length, only_fp8);
    double *rounded = rounding.activations == DTYPE_FLOAT32
                          ? NULL
                          : reference_logprobs(toy, fixture->tokens, fixture->length, rounding);
    struct errors errors = {0};
    struct errors explained = {0};
    for (uint32_t first = 0; first == 0 || (target_is_gpu(target) && first < fixture->vocabulary);
         first += fixture->rows / fixture->length) {
        const struct plan_result *results = step_run(fixture, fixture->rows, first, 1);
        for (uint32_t row = 0; row < fixture->rows; row++) {
            int32_t token = fixture->harness.step->plan.samples[row].given_token;
            uint32_t at = row % fixture->length * fixture->vocabulary + token;
            double got = results[row].token == token ? results[row].logprob : NAN;
            errors_add(&errors, got - expected[at], at);
            if (rounded)
                errors_add(&explained, rounded[at] - expected[at], at);
        }
    }
    struct tolerance allowed = tolerance_of(&explained);
    cr_log_info("%s: largest error %.3g of %.3g, rms %.3g of %.3g", fixture->name, errors.largest,
                allowed.largest, errors_rms(&errors), allowed.rms);
    cr_expect(errors_are_within(&errors, allowed),
              "%s, %u rows: the largest error is %.3g, in output %u at position %u (%.3g allowed), "
              "and the rms is %.3g (%.3g allowed)",
              fixture->name, fixture->rows, errors.largest, errors.largest_at % fixture->vocabulary,
              errors.largest_at / fixture->vocabulary, allowed.largest, errors_rms(&errors),
              allowed.rms);
    free(rounded);
    free(expected);
}

static void rows_check(struct fixture *fixture, const struct plan_result *expected, uint32_t rows)
{
    const struct plan_result *got = step_run(fixture, rows, 0, 0);
    uint32_t differing = 0;
    uint32_t first = 0;
    for (uint32_t row = rows; row-- > 0;) {
        if (!results_identical(&got[row], &expected[row % fixture->length],
                               SEQUENCE_TOP_LOGPROBS)) {
            differing++;
            first = row;
        }
    }
    cr_expect(differing == 0,
              "%s, %u rows: %u differ from the start of a step of %u. The first is row %u, with "
              "%.9g against %.9g",
              fixture->name, rows, differing, fixture->rows, first, got[first].logprob,
              expected[first % fixture->length].logprob);
}

static void exactness_check(struct fixture *fixture, const struct target *target)
{
    struct plan_result *expected = calloc(fixture->length, sizeof *expected);
    cr_assert(expected);
    memcpy(expected, step_run(fixture, fixture->rows, 0, 0), fixture->length * sizeof *expected);
    bool is_gpu = target_is_gpu(target);
    const uint32_t *counts = is_gpu ? gpu_row_counts : cpu_row_counts;
    size_t end = is_gpu ? COUNT_OF(gpu_row_counts) : COUNT_OF(cpu_row_counts);
    for (size_t i = 0; i < end && counts[i] < fixture->rows; i++)
        rows_check(fixture, expected, counts[i]);
    if (fixture->rows > fixture->length)
        rows_check(fixture, expected, fixture->rows);
    free(expected);
}

void repeated_check(const struct target *target, struct toy *toy, const char *name, uint32_t rows)
{
    struct fixture fixture = {
        .name = name,
        .length = target_length(target, &toy->design),
        .vocabulary = toy->shape.vocabulary,
    };
    fixture.rows = MAX(rows, fixture.length);
    fixture.tokens = toy_tokens(toy, fixture.length, 0);
    reference_avoid_ties(toy, fixture.tokens, fixture.length, harness_rounding(target, toy));
    harness_open(&fixture.harness, target, toy,
                 (struct harness_options){.max_context = fixture.length,
                                          .max_batch = divide_up(fixture.rows, fixture.length),
                                          .step_tokens = fixture.rows});
    accuracy_check(&fixture, target);
    exactness_check(&fixture, target);
    harness_close(&fixture.harness);
    free(fixture.tokens);
    toy_free(toy);
}
