/* Each quantized operation is right in every output, and has the same bits at any number of rows.
 * A step repeats one short sequence in as many slots as it takes. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/integer.h"
#include "tests/kernels/errors.h"
#include "tests/kernels/probe.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/script.h"

enum {
    GPU_ROWS = 600,
};

/* On both sides of each size at which kernels change. */
static const uint32_t gpu_row_counts[] = {1,  2,  7,  8,   9,   15,  16,  17,  31,  32,  33,  63,
                                          64, 65, 97, 127, 128, 129, 255, 256, 257, 385, 512, 513};
static const uint32_t cpu_row_counts[] = {1, 2, 3};

struct trial {
    char name[128];
    struct rig rig;
    int32_t *tokens;
    uint32_t length;
    uint32_t rows; /* of the largest step */
    uint32_t vocabulary;
};

/* Scores a different token at each position and, if `shift` says so, in each slot. */
static const struct plan_result *step_run(struct trial *trial, uint32_t rows, uint32_t first,
                                          uint32_t shift)
{
    rig_begin(&trial->rig);
    for (uint32_t row = 0; row < rows; row++) {
        uint32_t slot = row / trial->length;
        uint32_t position = row % trial->length;
        if (position == 0)
            rig_add_span(&trial->rig, slot, 0, trial->tokens, MIN(trial->length, rows - row));
        struct plan_sample *sample = rig_add_sample(&trial->rig, position);
        sample->given_token = (int32_t)((first + 17 * position + slot * shift) % trial->vocabulary);
        sample->top_logprobs = SCRIPT_TOP_LOGPROBS;
    }
    return rig_run(&trial->rig);
}

/* A GPU's every logprob is read. The CPU's tolerance is so tight that a wrong output shows in all
 * the others, through the norm and the softmax, so one step is enough. */
static void accuracy_check(struct trial *trial, const struct target *target)
{
    const struct toy *toy = trial->rig.toy;
    struct rounding rounding = rig_rounding(target, toy);
    struct rounding only_fp8 = {DTYPE_FLOAT32, rounding.fp8_inputs, rounding.fp8_kv};
    double *expected = reference_logprobs(toy, trial->tokens, trial->length, only_fp8);
    double *rounded = rounding.activations == DTYPE_FLOAT32
                          ? NULL
                          : reference_logprobs(toy, trial->tokens, trial->length, rounding);
    struct errors errors = {0};
    struct errors explained = {0};
    uint32_t end = target_is_gpu(target) ? trial->vocabulary : 1;
    for (uint32_t first = 0; first < end; first += trial->rows / trial->length) {
        const struct plan_result *results = step_run(trial, trial->rows, first, 1);
        for (uint32_t row = 0; row < trial->rows; row++) {
            int32_t token = trial->rig.step->plan.samples[row].given_token;
            uint32_t at = row % trial->length * trial->vocabulary + token;
            double got = results[row].token == token ? results[row].logprob : NAN;
            errors_add(&errors, got - expected[at], at);
            if (rounded)
                errors_add(&explained, rounded[at] - expected[at], at);
        }
    }
    struct tolerance allowed = tolerance_of(&explained);
    cr_log_info("%s: largest error %.3g of %.3g, rms %.3g of %.3g", trial->name, errors.largest,
                allowed.largest, errors_rms(&errors), allowed.rms);
    cr_expect(errors_are_within(&errors, allowed),
              "%s, %u rows: the largest error is %.3g, in output %u at position %u (%.3g allowed), "
              "and the rms is %.3g (%.3g allowed)",
              trial->name, trial->rows, errors.largest, errors.largest_at % trial->vocabulary,
              errors.largest_at / trial->vocabulary, allowed.largest, errors_rms(&errors),
              allowed.rms);
    free(rounded);
    free(expected);
}

static void rows_check(struct trial *trial, const struct plan_result *expected, uint32_t rows)
{
    const struct plan_result *got = step_run(trial, rows, 0, 0);
    uint32_t differing = 0;
    uint32_t first = 0;
    for (uint32_t row = rows; row-- > 0;) {
        if (!results_identical(&got[row], &expected[row % trial->length], SCRIPT_TOP_LOGPROBS)) {
            differing++;
            first = row;
        }
    }
    cr_expect(differing == 0,
              "%s, %u rows: %u differ from the start of a step of %u. The first is row %u, with "
              "%.9g against %.9g",
              trial->name, rows, differing, trial->rows, first, got[first].logprob,
              expected[first % trial->length].logprob);
}

static void exactness_check(struct trial *trial, const struct target *target)
{
    struct plan_result *expected = calloc(trial->length, sizeof *expected);
    cr_assert(expected);
    memcpy(expected, step_run(trial, trial->rows, 0, 0), trial->length * sizeof *expected);
    bool is_gpu = target_is_gpu(target);
    for (size_t i = 0; i < (is_gpu ? COUNT_OF(gpu_row_counts) : COUNT_OF(cpu_row_counts)); i++)
        rows_check(trial, expected, is_gpu ? gpu_row_counts[i] : cpu_row_counts[i]);
    if (trial->rows > trial->length)
        rows_check(trial, expected, trial->rows);
    free(expected);
}

/* Frees the toy. */
static void probe_check(const struct target *target, struct toy *toy, const char *format,
                        const char *operation)
{
    struct trial trial = {
        .length = target_length(target, &toy->design),
        .vocabulary = toy->shape.vocabulary,
    };
    snprintf(trial.name, sizeof trial.name, "%s, %s, %s", format, operation, toy->design.name);
    trial.tokens = toy_tokens(toy, trial.length, 0);
    trial.rows = target_is_gpu(target) ? MAX(GPU_ROWS, trial.length) : trial.length;
    rig_open(&trial.rig, target, toy,
             (struct rig_options){.max_context = trial.length,
                                  .max_batch = divide_up(trial.rows, trial.length),
                                  .step_tokens = trial.rows});
    accuracy_check(&trial, target);
    exactness_check(&trial, target);
    rig_close(&trial.rig);
    free(trial.tokens);
    toy_free(toy);
}

static void format_check(const struct target *target, const struct toy_format *format)
{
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
                probe_check(target, probe_product(target, *design, format, operations[i].role),
                            format->name, operations[i].name);
        }
    }
}

static void family_check(const struct target *target, enum format_family family)
{
    for (size_t i = 0; i < toy_format_count; i++) {
        if (toy_formats[i].family == family)
            format_check(target, &toy_formats[i]);
    }
}

TARGET_TEST(quantized_fp8_products_are_right_at_any_rows)
{
    family_check(target, FORMAT_FP8);
}

TARGET_TEST(quantized_at_load_products_are_right_at_any_rows)
{
    family_check(target, FORMAT_ROUNDED);
}

TARGET_TEST(quantized_awq_products_are_right_at_any_rows)
{
    family_check(target, FORMAT_AWQ);
}

TARGET_TEST(quantized_gptq_products_are_right_at_any_rows)
{
    family_check(target, FORMAT_GPTQ);
}

TARGET_TEST(quantized_mixed_products_are_right_at_any_rows)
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
            probe_check(target, probe_attention(target, designs[i]), "FP8 KV", "attention");
    }
}
