/* config.json and generation_config.json: what is honoured, and what is refused by name. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/integer.h"
#include "tests/model/fixture.h"

TestSuite(config, .timeout = 60, .fini = fixture_reset);

#define QWEN2 "'architectures': ['Qwen2ForCausalLM'], 'model_type': 'qwen2'"
#define MISTRAL "'architectures': ['MistralForCausalLM'], 'model_type': 'mistral'"
#define WINDOW_OF_8 "'use_sliding_window': true, 'sliding_window': 8"
#define LLAMA3_BANDS "'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 1"

static const struct model_config *config_with(const char *changes)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("config.json", changes);
    return expect_opened(true);
}

static const struct model_config *generation_with(const char *settings)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("generation_config.json", settings);
    return expect_opened(true);
}

Test(config, absent_settings_take_the_defaults_of_transformers)
{
    fixture_create((struct tiny_model){.hidden = 64});
    const char *absent[] = {"num_key_value_heads", "head_dim",     "max_position_embeddings",
                            "architectures",       "eos_token_id", "dtype"};
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        fixture_unset(absent[i]);
    const struct model_config *config = expect_opened(true);
    cr_assert_str_eq(config->architecture, "LlamaForCausalLM");
    cr_assert(config->shape.kv_heads == 4 && config->shape.head_size == 16);
    cr_assert(config->max_context == 2048 && config->norm_epsilon == 1e-6F);
    cr_assert(config->end_token_count == 1 && config->end_tokens[0] == 2);
    cr_assert_eq(config->dtype, DTYPE_FLOAT32);
}

Test(config, an_architecture_is_known_in_any_case)
{
    cr_assert_str_eq(config_with(FAMILY("LLaMAForCausalLM", "llama"))->architecture,
                     "LlamaForCausalLM");
}

/* Lists the first layer's matrices that have a bias. */
static const char *biases_with(const char *changes)
{
    static char names[256];
    config_with(changes);
    const struct program *program = model_program(model);
    size_t size = 0;
    names[0] = 0;
    for (weight_id i = 0; i < program->weight_count; i++) {
        const struct program_weight *weight = &program->weights[i];
        if (weight->layer == 0 && weight->source.has_bias)
            size +=
                snprintf(names + size, sizeof names - size, "%s", strrchr(weight->modules[0], '.'));
    }
    return names;
}

Test(config, each_family_has_its_own_biases)
{
    cr_assert_str_eq(biases_with("'attention_bias': true"), ".q_proj.o_proj");
    cr_assert_str_eq(biases_with("'mlp_bias': true"), ".gate_proj.down_proj");
    cr_assert_str_eq(biases_with(QWEN2 ", 'attention_bias': false, 'mlp_bias': true"), ".q_proj");
}

Test(config, each_family_has_its_own_switches_for_a_window)
{
    const struct {
        const char *changes;
        uint32_t windows[2]; /* 0 for the whole context */
    } cases[] = {
        {"'sliding_window': 512", {0, 0}},
        {MISTRAL ", 'sliding_window': 8, 'max_window_layers': 1", {8, 8}},
        {MISTRAL ", 'sliding_window': 512", {0, 0}},
        {MISTRAL ", 'max_position_embeddings': 8192", {4096, 4096}},
        {MISTRAL ", 'max_position_embeddings': 8192, 'sliding_window': null", {0, 0}},
        {QWEN2 ", 'sliding_window': 8, 'max_window_layers': 0", {0, 0}},
        {QWEN2 ", " WINDOW_OF_8, {0, 0}},
        {QWEN2 ", " WINDOW_OF_8 ", 'max_window_layers': 1", {0, 8}},
        {QWEN2 ", " WINDOW_OF_8 ", 'layer_types': ['sliding_attention', 'full_attention']", {8, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        config_with(cases[i].changes);
        const struct kv_layer *layers = model_program(model)->kv_layers;
        for (size_t layer = 0; layer < 2; layer++) {
            uint32_t window = cases[i].windows[layer];
            cr_expect_eq(layers[layer].window, window ? window : WINDOW_WHOLE, "%s",
                         cases[i].changes);
        }
    }
}

Test(config, yarn_lengthens_the_context_so_that_a_window_applies)
{
    const struct model_config *config = config_with(
        MISTRAL ", 'sliding_window': 512, 'rope_scaling': {'type': 'yarn', 'factor': 4, "
                "'original_max_position_embeddings': 400}");
    cr_assert(config->max_context == 1600 && model_program(model)->kv_layers[0].window == 512);
}

Test(config, every_form_of_rope_settings_gives_the_same_frequencies)
{
    const char *forms[] = {
        "'rope_theta': 256, 'rope_scaling': {'type': 'linear', 'factor': 2}",
        "'rope_theta': 256, 'rope_scaling': {'rope_type': 'linear', 'type': 'x', 'factor': 2}",
        "'rope_parameters': {'rope_type': 'linear', 'factor': 2, 'rope_theta': 256}",
        ("'rope_theta': 9, 'rope_scaling': {}, "
         "'rope_parameters': {'rope_type': 'linear', 'factor': 2, 'rope_theta': 256}"),
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const float *frequencies = config_with(forms[i])->rope.frequencies;
        for (int j = 0; j < 4; j++)
            cr_assert_eq(frequencies[j], ldexpf(0.5F, -2 * j), "%s", forms[i]);
    }
}

/* The expected values are those of transformers 5.17. Those from 29 to 34 are blended. */
Test(config, llama3_frequencies_have_the_bits_of_transformers)
{
    const float *frequencies =
        config_with("'head_dim': 128, 'rope_theta': 500000, 'rope_scaling': {" LLAMA3_BANDS
                    ", 'high_freq_factor': 4, 'original_max_position_embeddings': 8192}")
            ->rope.frequencies;
    const struct {
        int index;
        float frequency;
    } expected[] = {{1, 0x1.a11582p-1F},   {2, 0x1.53c38cp-1F},   {28, 0x1.a4ee4p-9F},
                    {29, 0x1.1bfa0cp-9F},  {30, 0x1.67a23ap-10F}, {31, 0x1.c12f3cp-11F},
                    {32, 0x1.132ba4p-11F}, {33, 0x1.47e21p-12F},  {34, 0x1.765ba4p-13F},
                    {35, 0x1.90d10cp-14F}, {63, 0x1.4985fep-22F}};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        cr_assert_eq(frequencies[expected[i].index], expected[i].frequency, "%d is %a",
                     expected[i].index, frequencies[expected[i].index]);
}

static void expect_each_refused(const char *const (*cases)[2], size_t count, troupe_status status)
{
    for (size_t i = 0; i < count; i++) {
        fixture_create((struct tiny_model){0});
        fixture_patch("config.json", cases[i][0]);
        expect_refused(true, status, cases[i][1]);
    }
}

Test(config, other_mathematics_is_refused_by_name)
{
    const char *const cases[][2] = {
        {"'architectures': ['GPT2LMHeadModel'], 'model_type': 'gpt2'",
         "config.json*GPT2LMHeadModel*llama, mistral, *, mistral3"},
        {"'architectures': ['LlamaForSequenceClassification']", "LlamaForSequenceClassification"},
        {"'model_type': 'granite'", "granite"},
        {"'quantization_config': {'quant_method': 'hqq'}", "quantization_config*hqq*unquantized"},
        {"'hidden_act': 'gelu'", "hidden_act*gelu"},
        {"'rope_parameters': {'rope_type': 'axial'}", "rope_parameters*axial"},
        {"'rope_parameters': {'full_attention': {}}", "rope_parameters for each type"},
        {"'partial_rotary_factor': 0.5", "partial_rotary_factor"},
        {"'rope_parameters': {'partial_rotary_factor': 0.5}", "partial_rotary_factor"},
        {"'rope_interleaved': true", "rope_interleaved"},
        {"'is_causal': false", "is_causal"},
        {"'attention_chunk_size': 64", "attention_chunk_size"},
        {"'sliding_window': 511", "sliding_window*LlamaForCausalLM*Remove it"},
        {QWEN2 ", 'layer_types': ['full_attention', 'linear_attention']",
         "layer_types*layer 1 linear_attention"},
        {"'dtype': 'int8'", "int8"},
        {"'eos_token_id': [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]", "than 16"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_UNSUPPORTED);
}

Test(config, a_setting_of_the_wrong_type_or_range_is_named)
{
    const char *const cases[][2] = {
        {"'architectures': null, 'model_type': null", "neither architectures nor model_type"},
        {"'hidden_size': null", "hidden_size is missing"},
        {"'hidden_size': '32'", "hidden_size must be a whole number"},
        {"'hidden_size': 32.5", "hidden_size"},
        {"'num_hidden_layers': 0", "num_hidden_layers"},
        {"'num_attention_heads': 0", "num_attention_heads"},
        {"'vocab_size': -1", "vocab_size"},
        {"'intermediate_size': 4294967344", "intermediate_size"},
        {"'max_position_embeddings': 1e300", "max_position_embeddings"},
        {"'num_key_value_heads': 3", "multiple of num_key_value_heads"},
        {"'head_dim': 7", "head_dim*even"},
        {"'head_dim': null, 'hidden_size': 28", "head_dim is missing*(7) is not even"},
        {"'head_dim': null, 'hidden_size': 2", "head_dim"},
        {"'rms_norm_eps': -1", "rms_norm_eps"},
        {"'tie_word_embeddings': 'yes'", "tie_word_embeddings must be true or false"},
        {"'hidden_act': 'silu\\u0000x'", "hidden_act"},
        {"'eos_token_id': ['</s>']", "eos_token_id"},
        {"'layer_types': 'full_attention'", "layer_types"},
        {"'layer_types': ['full_attention']", "layer_types must be a list of 2"},
        {QWEN2 ", 'layer_types': ['full_attention', 'sliding_attention']",
         "layer 1 sliding_attention, but no sliding_window"},
        {MISTRAL ", 'sliding_window': 0", "sliding_window"},
        {"'rope_scaling': {'type': 'yarn', 'attention_factor': 1e30}", "attention_factor"},
        {"'rope_theta': 0", "rope_theta"},
        {"'rope_theta': 1e-37, 'rope_scaling': {'type': 'linear', 'factor': 1e-37}", "not finite"},
        {"'rope_scaling': 2", "rope_scaling must be an object"},
        {"'rope_scaling': {'type': 'linear'}", "rope_scaling: factor is missing"},
        {"'rope_scaling': {" LLAMA3_BANDS "}", "high_freq_factor is missing"},
        {"'rope_scaling': {" LLAMA3_BANDS ", 'high_freq_factor': 0.5}", "less than"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_CORRUPT);
}

Test(config, end_tokens_are_the_union_of_both_files_within_the_vocabulary)
{
    const struct model_config *config = generation_with("'eos_token_id': [7, 258, -1, 259, 7]");
    cr_assert_eq(config->end_token_count, 2);
    cr_assert(config->end_tokens[0] == TINY_MODEL_TURN_END && config->end_tokens[1] == 7);
    cr_assert_eq(config_with("'eos_token_id': null")->end_token_count, 0);
}

Test(config, sampling_is_suggested_only_with_do_sample)
{
    const struct model_config *config =
        generation_with("'temperature': 0.7, 'top_k': 'any', 'repetition_penalty': 1.5");
    cr_assert(config->temperature == 0 && config->top_k == 0 && config->repetition_penalty == 1.5F);
    config = generation_with("'do_sample': true");
    cr_assert(config->temperature == 1 && config->top_k == 50 && config->top_p == 0);
    config = generation_with("'do_sample': true, 'temperature': 0.6, 'top_k': -1, 'top_p': 0.9, "
                             "'min_p': 0.1");
    cr_assert(config->temperature == 0.6F && config->top_k == 0);
    cr_assert(config->top_p == 0.9F && config->min_p == 0.1F);
    cr_assert_eq(generation_with("'do_sample': true, 'top_p': 0")->temperature, 0);

    fixture_patch("generation_config.json", "'top_p': 2");
    expect_refused(true, TROUPE_CORRUPT, "generation_config.json: top_p");
}

Test(config, sampling_in_config_json_counts_only_without_a_generation_config)
{
    cr_assert_eq(config_with("'do_sample': true, 'temperature': 0.5")->temperature, 0.5F);
    fixture_patch("generation_config.json", "");
    cr_assert_eq(expect_opened(true)->temperature, 0);
}
