/* A checkpoint's quantization settings: what they mean, and what is refused by name. */
#include <stdio.h>

#include "runtime/integer.h"
#include "tests/model/fixture.h"

TestSuite(quantization, .timeout = 60, .fini = fixture_reset);

#define AWQ "'quant_method': 'awq'"
#define GPTQ "'quant_method': 'gptq'"
#define FP8 "'quant_method': 'fp8'"
#define COMPRESSED "'quant_method': 'compressed-tensors'"
#define GROUP(name, weights) "'" name "': {'weights': {'type': 'float', " weights "}}"
#define COMPRESSED_WITH(weights) COMPRESSED ", 'config_groups': {" GROUP("a", weights) "}"
#define INTEGERS(name, weights) "'" name "': {'weights': {'num_bits': 4, " weights "}}"
#define PACKED(groups) COMPRESSED ", 'format': 'pack-quantized', 'config_groups': {" groups "}"
#define BLOCK(sides) "'strategy': 'block', 'block_structure': " sides

static void settings_write(const char *settings)
{
    char changes[512];
    snprintf(changes, sizeof changes, "'quantization_config': {%s}", settings);
    fixture_patch("config.json", changes);
}

static void expect_read(struct quantization expected, const char *settings)
{
    const struct quantization *read = &expect_opened(true)->quantization;
    cr_expect(read->packing == expected.packing && read->group_rows == expected.group_rows &&
                  read->group_columns == expected.group_columns &&
                  read->zero_offset == expected.zero_offset &&
                  read->is_reordered == expected.is_reordered &&
                  read->keeps_inputs == expected.keeps_inputs &&
                  read->has_zero_points == expected.has_zero_points,
              "%s", settings);
}

static void expect_each_refused(const char *const cases[][2], size_t count, troupe_status status)
{
    fixture_create((struct tiny_model){0});
    for (size_t i = 0; i < count; i++) {
        settings_write(cases[i][0]);
        expect_refused(true, status, cases[i][1]);
    }
}

Test(quantization, each_library_s_settings_and_defaults_are_read)
{
    const struct {
        const char *settings;
        struct quantization read;
    } cases[] = {
        {AWQ, {PACKING_AWQ, 1, 128, 0, false, false, false}},
        {"'quant_method': 'AWQ', 'version': 'GEMM', 'w_bit': 4, 'q_group_size': 64",
         {PACKING_AWQ, 1, 64, 0, false, false, false}},
        {AWQ ", 'zero_point': false, 'format': 'gemm', 'backend': 'auto', 'group_size': -1",
         {PACKING_AWQ, 1, 0, 0, false, false, false}},
        {GPTQ, {PACKING_GPTQ, 1, 128, 1, false, false, false}},
        {GPTQ ", 'group_size': 32, 'desc_act': true", {PACKING_GPTQ, 1, 32, 1, true, false, false}},
        {GPTQ ", 'checkpoint_format': 'gptq_v2'", {PACKING_GPTQ, 1, 128, 0, false, false, false}},
        {GPTQ ", 'format': 'gptq_v2'", {PACKING_GPTQ, 1, 128, 0, false, false, false}},
        {GPTQ ", 'is_marlin_format': false, 'rotation': null, 'pack_dtype': 'int32', "
              "'dynamic': {'-:.*mlp': {}, '+:.*q_proj': {'bits': 4, 'group_size': 128}}",
         {PACKING_GPTQ, 1, 128, 1, false, false, false}},
        {FP8, {PACKING_FP8, 128, 128, 0, false, false, false}},
        {FP8 ", 'weight_block_size': [64, 32]", {PACKING_FP8, 64, 32, 0, false, false, false}},
        {FP8 ", 'weight_block_size': null", {PACKING_FP8, 0, 0, 0, false, false, false}},
        {COMPRESSED_WITH("'strategy': 'channel'") ", 'sparsity_config': {}, 'transform_config': {}",
         {PACKING_FP8, 0, 0, 0, false, true, false}},
        {COMPRESSED_WITH(BLOCK("[128, 64]")), {PACKING_FP8, 128, 64, 0, false, true, false}},
        {"'quant_method': 'mxfp4'", {PACKING_MXFP4, 1, 32, 0, false, false, false}},
        {PACKED(INTEGERS("a", "'type': 'int', 'group_size': 32, 'actorder': 'weight'")),
         {PACKING_INT4, 1, 32, 0, false, false, false}},
        {PACKED(INTEGERS("a", "'strategy': 'channel', 'group_size': null, 'symmetric': false")),
         {PACKING_INT4, 1, 0, 0, false, false, true}},
        {PACKED(INTEGERS("a", "'actorder': 'group'") ", " INTEGERS("b", "'actorder': true")),
         {PACKING_INT4, 1, 128, 0, true, false, false}},
        {PACKED(INTEGERS("a", "'actorder': 'group'") ", " INTEGERS("b", "'actorder': false")),
         {PACKING_INT4, 1, 128, 0, false, false, false}},
    };
    fixture_create((struct tiny_model){0});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        settings_write(cases[i].settings);
        expect_read(cases[i].read, cases[i].settings);
    }
}

Test(quantization, fp8_inputs_are_rounded_only_if_every_group_asks_for_it)
{
#define INPUTS(name, inputs) \
    "'" name "': {'weights': {'type': 'float'}, 'input_activations': " inputs "}"
#define ROUNDED "{'type': 'float', 'num_bits': 8, 'dynamic': true}"
    const struct {
        const char *groups;
        bool keeps_inputs;
    } cases[] = {
        {INPUTS("a", ROUNDED), false},
        {INPUTS("a", ROUNDED) ", " INPUTS("b", "{'type': 'float', 'dynamic': false}"), false},
        {INPUTS("a", "null"), true},
        {GROUP("a", "'num_bits': 8"), true},
        {INPUTS("a", "null") ", " INPUTS("b", ROUNDED), true},
        {INPUTS("a", ROUNDED) ", " INPUTS("b", "null"), true},
        {INPUTS("a", "{'type': 'float', 'num_bits': 16}"), true},
        {INPUTS("a", "{'type': 'int', 'num_bits': 8}"), true},
    };
    fixture_create((struct tiny_model){0});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char settings[400];
        snprintf(settings, sizeof settings, COMPRESSED ", 'config_groups': {%s}", cases[i].groups);
        settings_write(settings);
        cr_expect_eq(expect_opened(true)->quantization.keeps_inputs, cases[i].keeps_inputs, "%s",
                     settings);
    }
}

Test(quantization, a_side_file_is_read_only_if_config_json_has_no_settings)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("quant_config.json", "'w_bit': 4, 'q_group_size': 64");
    expect_read((struct quantization){PACKING_AWQ, 1, 64, 0, false, false, false},
                "quant_config.json");
    fixture_patch("quantize_config.json", "'bits': 4, 'group_size': 32");
    expect_read((struct quantization){PACKING_GPTQ, 1, 32, 1, false, false, false},
                "quantize_config.json");
    fixture_patch("quantize_config.json", AWQ);
    expect_read((struct quantization){PACKING_AWQ, 1, 32, 0, false, false, false}, "with a method");

    fixture_patch("quantize_config.json", "'bits': 8");
    expect_refused(true, TROUPE_UNSUPPORTED, "quantize_config.json*8 bits");
    folder_write(&folder, "quantize_config.json", "{", 1);
    expect_refused(true, TROUPE_CORRUPT, "quantize_config.json");
    settings_write(GPTQ);
    expect_read((struct quantization){PACKING_GPTQ, 1, 128, 1, false, false, false}, "config.json");
}

Test(quantization, other_widths_layouts_and_methods_are_refused_by_name)
{
    const char *const cases[][2] = {
        {"'quant_method': 'modelopt'", "quant_method \"modelopt\"*unquantized release*AWQ"},
        {"'load_in_4bit': true", "bitsandbytes"},
        {GPTQ ", 'bits': 2", "2 bits"},
        {GPTQ ", 'bits': 8", "8 bits"},
        {GPTQ ", 'checkpoint_format': 'marlin'", "checkpoint_format \"marlin\""},
        {GPTQ ", 'format': 'bitblas'", "format \"bitblas\""},
        {GPTQ ", 'is_marlin_format': true", "Marlin"},
        {GPTQ ", 'pack_dtype': 'int16'", "pack_dtype \"int16\""},
        {GPTQ ", 'rotation': 'hadamard'", "rotation*rotated activations"},
        {GPTQ ", 'adapter': {'rank': 8}", "adapter*low-rank"},
        {GPTQ ", 'dynamic': {'+:.*': {'bits': 8}}", "dynamic*8 bits"},
        {GPTQ ", 'dynamic': {'+:.*': {'group_size': 32}}", "group_size that differs by module"},
        {AWQ ", 'bits': 3", "3 bits"},
        {AWQ ", 'w_bit': 8", "8 bits (w_bit)"},
        {AWQ ", 'version': 'gemv'", "version \"gemv\""},
        {AWQ ", 'format': 'gemv_fast'", "format \"gemv_fast\""},
        {AWQ ", 'backend': 'llm-awq'", "llm-awq"},
        {AWQ ", 'rotation': 'hadamard'", "rotated activations"},
        {AWQ ", 'dynamic': {'+:.*': {'bits': 8}}", "dynamic*8 bits"},
        {FP8 ", 'fmt': 'e5m2'", "fmt \"e5m2\""},
        {FP8 ", 'activation_scheme': 'none'", "activation_scheme \"none\""},
        {FP8 ", 'weight_scale_semantics': 'inverse'", "weight_scale_semantics*division"},
        {COMPRESSED, "no config_groups"},
        {COMPRESSED ", 'config_groups': {'a': {'weights': {'num_bits': 8}}}", "type \"int\""},
        {COMPRESSED ", 'format': 'nvfp4-pack-quantized'", "format \"nvfp4-pack-quantized\""},
        {COMPRESSED ", 'format': 'int-quantized'", "format \"int-quantized\""},
        {COMPRESSED ", 'format': 'mixed-precision'", "format \"mixed-precision\""},
        {PACKED("'a': {'weights': {'num_bits': 8}}"), "int8"},
        {PACKED(INTEGERS("a", "'type': 'float'")), "packed weights of type \"float\""},
        {PACKED(INTEGERS("a", "'strategy': 'tensor'")), "strategy \"tensor\""},
        {PACKED(INTEGERS("a", "'actorder': 'other'")), "actorder \"other\""},
        {PACKED(INTEGERS("a", "'group_size': 32") ", " INTEGERS("b", "'group_size': 64")),
         "group_size that differs by module"},
        {PACKED(INTEGERS("a", "'symmetric': true") ", " INTEGERS("b", "'symmetric': false")),
         "symmetric that differs by module"},
        {COMPRESSED ", 'sparsity_config': {'format': 'sparse-24-bitmask'}", "sparse-24-bitmask"},
        {COMPRESSED ", 'transform_config': {'config_groups': {}}", "transform_config"},
        {COMPRESSED_WITH("'num_bits': 4"), "4 bits (num_bits)"},
        {COMPRESSED_WITH("'symmetric': false"), "symmetric false"},
        {COMPRESSED_WITH("'strategy': 'group'"), "strategy \"group\""},
        {COMPRESSED
         ", 'config_groups': {" GROUP("a", BLOCK("[8, 8]")) ", " GROUP("b", BLOCK("[8, 4]")) "}",
         "block_structure that differs by module"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_UNSUPPORTED);
}

Test(quantization, a_setting_of_the_wrong_type_or_range_is_named)
{
    const char *const cases[][2] = {
        {"'bits': 4", "quantization_config*quant_method is missing"},
        {"'quant_method': 4", "quant_method must be a string"},
        {GPTQ ", 'bits': '4'", "bits must be a whole number"},
        {GPTQ ", 'group_size': 0", "group_size must be"},
        {GPTQ ", 'group_size': -2", "group_size must be"},
        {GPTQ ", 'desc_act': 1", "desc_act must be true or false"},
        {AWQ ", 'group_size': 1e12", "group_size must be"},
        {FP8 ", 'weight_block_size': 128", "weight_block_size must be two"},
        {FP8 ", 'weight_block_size': [128]", "weight_block_size must be two"},
        {FP8 ", 'weight_block_size': [128, 0]", "weight_block_size must be two"},
        {FP8 ", 'weight_block_size': [1.5, 128]", "weight_block_size must be two"},
        {COMPRESSED ", 'config_groups': {'a': ['Linear']}", "must have weights"},
        {COMPRESSED ", 'config_groups': {" INPUTS("a", "8") "}", "input_activations must be"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_CORRUPT);
}
