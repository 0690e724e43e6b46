/* Each quantized operation is right in every output, and has the same bits at any number of rows.
 * A step repeats one short sequence in as many slots as it takes. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/errors.h"
#include "tests/kernels/isolate.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/sequences.h"

enum {
    GPU_ROWS = 600,
};

/* On both sides of each size at which kernels change. */
static const uint32_t gpu_row_counts[] = {1,  2,  7,  8,   9,   15,  16,  17,  31,  32,  33,  63,
                                          64, 65, 97, 127, 128, 129, 255, 256, 257, 385, 512, 513};
static const uint32_t cpu_row_counts[] = {1, 2, 3};

struct fixture {
    char name[128];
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
    uint32_t end = target_is_gpu(target) ? fixture->vocabulary : 1;
    for (uint32_t first = 0; first < end; first += fixture->rows / fixture->length) {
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
    for (size_t i = 0; i < (is_gpu ? COUNT_OF(gpu_row_counts) : COUNT_OF(cpu_row_counts)); i++)
        rows_check(fixture, expected, is_gpu ? gpu_row_counts[i] : cpu_row_counts[i]);
    if (fixture->rows > fixture->length)
        rows_check(fixture, expected, fixture->rows);
    free(expected);
}

/* Frees the toy. */
static void operation_check(const struct target *target, struct toy *toy, const char *format,
                            const char *operation)
{
    struct fixture fixture = {
        .length = target_length(target, &toy->design),
        .vocabulary = toy->shape.vocabulary,
    };
    snprintf(fixture.name, sizeof fixture.name, "%s, %s, %s", format, operation, toy->design.name);
    fixture.tokens = toy_tokens(toy, fixture.length, 0);
    fixture.rows = target_is_gpu(target) ? MAX(GPU_ROWS, fixture.length) : fixture.length;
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

static void format_check(const struct target *target, size_t index)
{
    const struct toy_format *format = &toy_formats[index];
    static const struct toy_design designs[] = {
        /* name, hidden, heads, KV heads, head size, MLP, vocabulary */
        {"139 wide", 139, 2, 1, 66, 133, 139, .cpu_length = 9, .gpu_length = 40, .qkv_bias = true,
         .other_biases = true},
        {"1,160 wide", 1160, 17, 1, 64, 1096, 1160, .gpu_length = 30, .qkv_bias = true},
    };
    static const struct {
        const char *name;
        enum toy_role role;
        bool has_parts;
    } operations[] = {
        {"q, k and v", TOY_QKV, true},      {"output", TOY_OUTPUT, false},
        {"gate and up", TOY_GATE_UP, true}, {"down", TOY_DOWN, false},
        {"head", TOY_HEAD, false},
    };
    for (const struct toy_design *design = designs; design < designs + COUNT_OF(designs);
         design++) {
        for (size_t i = 0; i < COUNT_OF(operations) && target_length(target, design); i++) {
            if (operations[i].has_parts || format->family != FORMAT_MIXED)
                operation_check(target, isolate_matmul(target, *design, format, operations[i].role),
                                format->name, operations[i].name);
        }
    }
}

/* The formats of a family are next to each other in toy_formats. */
static void family_check(const struct target *target, enum format_family family)
{
    size_t first = 0;
    size_t end = toy_format_count;
    while (toy_formats[first].family != family)
        first++;
    while (toy_formats[end - 1].family != family)
        end--;
    target_check_each(target, format_check, first, end);
}

TARGET_TEST(quantized_fp8_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_FP8);
}

TARGET_TEST(quantized_at_load_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_ROUNDED);
}

TARGET_TEST(quantized_awq_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_AWQ);
}

TARGET_TEST(quantized_gptq_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_GPTQ);
}

TARGET_TEST(quantized_mixed_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_MIXED);
}

TARGET_TEST(quantized_kv_attention_is_right_at_any_rows)
{
    static const struct toy_design designs[] = {
        {"head 64", .heads = 4, .kv_heads = 2, .head_size = 64, .cpu_length = 20,
         .gpu_length = 1100},
        {"head 128, a window", .heads = 3, .kv_heads = 1, .head_size = 128, .cpu_length = 20,
         .gpu_length = 600, .windows = {13}},
        {"head 128", .heads = 2, .kv_heads = 2, .head_size = 128, .gpu_length = 600},
        {"head 24", .heads = 2, .kv_heads = 2, .head_size = 24, .cpu_length = 270,
         .gpu_length = 300},
    };
    for (size_t i = 0; i < COUNT_OF(designs); i++) {
        if (target_length(target, &designs[i]))
            operation_check(target, isolate_attention(target, designs[i]), "FP8 KV", "attention");
    }
}
