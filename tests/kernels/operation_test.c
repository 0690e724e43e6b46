/* Each matmul, and attention over an FP8 cache, is right in every output, and has the same bits at
 * any number of rows. */
#include <stdio.h>

#include "runtime/integer.h"
#include "tests/kernels/isolate.h"
#include "tests/kernels/repeated.h"

enum {
    GPU_ROWS = 600,
};

/* Frees the toy. */
static void operation_check(const struct target *target, struct toy *toy, const char *format,
                            const char *operation)
{
    char name[160];
    snprintf(name, sizeof name, "%s, %s, %s", format, operation, toy->design.name);
    repeated_check(target, toy, name, target_is_gpu(target) ? GPU_ROWS : 0);
}

static void matmuls_check(const struct target *target, const struct toy_format *format)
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
                operation_check(target, isolate_matmul(target, *design, format, operations[i].role),
                                format->name, operations[i].name);
        }
    }
}

OWN_KERNELS_TEST(dense_matmuls_are_right_at_any_rows)
{
    matmuls_check(target, &(struct toy_format){"plain", .family = FORMAT_PLAIN});
}

static void format_check(const struct target *target, size_t index)
{
    matmuls_check(target, &toy_formats[index]);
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

TARGET_TEST(quantized_fp8_weights_alone_are_right_at_any_rows)
{
    family_check(target, FORMAT_FP8_WEIGHTS);
}

TARGET_TEST(quantized_int4_matmuls_are_right_at_any_rows)
{
    family_check(target, FORMAT_INT4);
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

static const struct toy_design wide_heads[] = {
    {"head 96, sinks", .heads = 2, .kv_heads = 1, .head_size = 96, .cpu_length = 20,
     .gpu_length = 300, .sinks = true},
    {"head 256, capped scores", .heads = 2, .kv_heads = 1, .head_size = 256, .gpu_length = 300,
     .score_cap = 2},
    {"head 512, a window", .heads = 2, .kv_heads = 1, .head_size = 512, .gpu_length = 100,
     .windows = {70}},
};

static void wide_head_check(const struct target *target, size_t index)
{
    if (target_length(target, &wide_heads[index]))
        operation_check(target, isolate_attention(target, wide_heads[index]), "FP8 KV",
                        "attention");
}

TARGET_TEST(attention_of_wide_fp8_heads_is_right_at_any_rows)
{
    target_check_each(target, wide_head_check, 0, COUNT_OF(wide_heads));
}
