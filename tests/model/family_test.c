/* What each family's own settings do to its program: refusals, the fingerprint and its cost. */
#include <stdio.h>
#include <string.h>

#include "kernels/draw.h"
#include "model/shard.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"
#include "tests/support/test_allocator.h"

TestSuite(family, .timeout = 60, .fini = fixture_reset);

#define GRANITE FAMILY("GraniteForCausalLM", "granite")
#define SMOLLM3 FAMILY("SmolLM3ForCausalLM", "smollm3")
#define QWEN3_MOE FAMILY("Qwen3MoeForCausalLM", "qwen3_moe") ", 'num_experts': 8"
#define MIXTRAL FAMILY("MixtralForCausalLM", "mixtral")
#define GLM FAMILY("Glm4MoeForCausalLM", "glm4_moe") ", 'n_routed_experts': 12"
#define GPT_OSS FAMILY("GptOssForCausalLM", "gpt_oss") ", 'num_local_experts': 4"
#define GEMMA2 FAMILY("Gemma2ForCausalLM", "gemma2")
#define GEMMA3 FAMILY("Gemma3ForCausalLM", "gemma3_text")
#define GEMMA4 FAMILY("Gemma4ForCausalLM", "gemma4_text") ", 'hidden_size_per_layer_input': 0"
#define PHI3 FAMILY("Phi3ForCausalLM", "phi3")
#define MINISTRAL3 FAMILY("Ministral3ForCausalLM", "ministral3")
#define GEMMA3_RELEASE FAMILY("Gemma3ForConditionalGeneration", "gemma3")
#define MISTRAL3_RELEASE FAMILY("Mistral3ForConditionalGeneration", "mistral3")
#define LONGROPE(long_factors)                                                                \
    "'original_max_position_embeddings': 64, 'rope_scaling': {'type': 'su', 'short_factor': " \
    "[1, 1, 1, 1], 'long_factor': " long_factors "}"

Test(family, granite_refuses_a_multiplier_that_is_not_a_positive_float)
{
    static const char *const names[] = {"embedding_multiplier", "attention_multiplier",
                                        "residual_multiplier", "logits_scaling"};
    static const char *const values[] = {"0", "-1", "1e39", "1e-39", "'2'", "true", "[2]"};
    for (size_t name = 0; name < COUNT_OF(names); name++) {
        for (size_t value = 0; value < COUNT_OF(values); value++) {
            char text[128];
            snprintf(text, sizeof text, "'%s': %s", names[name], values[value]);
            fixture_create_family(GRANITE, text);
            snprintf(text, sizeof text, "config.json: %s must be a number above 0", names[name]);
            expect_refused(true, TROUPE_CORRUPT, text);
        }
    }
}

Test(family, a_scale_on_the_scores_that_float32_cannot_hold_is_refused)
{
    fixture_create_family(GRANITE, "'attention_multiplier': 3e38");
    expect_refused(true, TROUPE_CORRUPT, "multiplier on attention's scores (3e+38)");
    fixture_create_family(GRANITE, "'attention_multiplier': 1e-30, "
                                   "'rope_scaling': {'type': 'yarn', 'attention_factor': 1e-15}");
    expect_refused(true, TROUPE_CORRUPT, "multiplier on attention's scores (1e-30)");
}

Test(family, granite_refuses_a_sliding_window)
{
    fixture_create_family(GRANITE, "'sliding_window': 8");
    expect_refused(true, TROUPE_UNSUPPORTED, "sliding_window*GraniteForCausalLM");
}

Test(family, smollm3_names_a_bad_setting)
{
    static const char list[] = "no_rope_layers must be a list with a 0 or a 1 for each of the 2";
    static const char *const cases[][2] = {
        {"'no_rope_layers': []", list},
        {"'no_rope_layers': [1]", list},
        {"'no_rope_layers': [1, 2]", list},
        {"'no_rope_layers': [0.5, 1]", list},
        {"'no_rope_layers': [1, null]", list},
        {"'no_rope_layers': ['1', '0']", list},
        {"'no_rope_layers': 1", list},
        {"'no_rope_layer_interval': 0", "no_rope_layer_interval must be a whole number from 1"},
        {"'use_sliding_window': 1", "use_sliding_window must be true or false"},
        {"'use_sliding_window': true, 'sliding_window': 0", "sliding_window must be"},
        {"'sliding_window': 8, 'layer_types': ['sliding_attention', 'full_attention']",
         "layer 0 sliding_attention, but no sliding_window"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_create_family(SMOLLM3, cases[i][0]);
        expect_refused(true, TROUPE_CORRUPT, cases[i][1]);
    }
}

/* Each case is a family, changes to its config, and words of the error. */
static void expect_each_refused(const char *const (*cases)[3], size_t count, troupe_status status)
{
    for (size_t i = 0; i < count; i++) {
        fixture_create_family(cases[i][0], cases[i][1]);
        expect_refused(true, status, cases[i][2]);
    }
}

Test(family, other_mathematics_is_refused_by_name)
{
    static const char *const cases[][3] = {
        {QWEN3_MOE, "'num_experts': 513", "num_experts is 513*at most 32 of 512"},
        {QWEN3_MOE, "'num_experts': 64, 'num_experts_per_tok': 33", "num_experts_per_tok is 33"},
        {MIXTRAL, "'sliding_window': 8, 'layer_types': ['sliding_attention', 'full_attention']",
         "layer_types is not supported in MixtralForCausalLM"},
        {MIXTRAL, "'partial_rotary_factor': 0.5", "partial_rotary_factor*MixtralForCausalLM"},
        {MIXTRAL, "'per_layer_config': {'1': {'head_dim': 4}}", "per_layer_config"},
        {GLM, "'sliding_window': 8", "sliding_window*Glm4MoeForCausalLM"},
        {GPT_OSS, "'swiglu_limit': 10", "swiglu_limit of 10"},
        {GEMMA2, "'hidden_activation': 'gelu'", "hidden_activation*gelu_pytorch_tanh"},
        {GEMMA3, "'attn_logit_softcapping': 50", "attn_logit_softcapping"},
        {GEMMA3, "'use_bidirectional_attention': true", "use_bidirectional_attention"},
        {GEMMA3, "'rope_scaling': {'rope_type': 'longrope'}", "longrope in one type of layer"},
        {GEMMA4, "'hidden_size_per_layer_input': 256", "hidden_size_per_layer_input*E models"},
        {GEMMA4, "'hidden_size_per_layer_input': null", "hidden_size_per_layer_input"},
        {GEMMA4, "'num_kv_shared_layers': 1", "num_kv_shared_layers"},
        {GEMMA4, "'use_bidirectional_attention': 'all'", "use_bidirectional_attention"},
        {GEMMA4, "'rope_scaling': {'rope_type': 'linear', 'factor': 2}", "rope_scaling"},
        {GEMMA4, "'per_layer_config': {'01': {'sliding_window': 4}}",
         "per_layer_config: a layer's own sliding_window"},
        {GEMMA4, "'num_hidden_layers': 3, 'per_layer_config': {'1': {'head_dim': 4}}",
         "per_layer_config gives layer 1 other heads"},
        {GEMMA3_RELEASE, "'text_config': {'final_logit_softcapping': 30}",
         "text_config: final_logit_softcapping"},
        {MISTRAL3_RELEASE, "'text_config': {'model_type': 'mistral4'}", "text_config*mistral4"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_UNSUPPORTED);
}

Test(family, a_setting_that_no_model_could_have_is_named)
{
    static const char *const cases[][3] = {
        {QWEN3_MOE, "'num_experts_per_tok': 9", "num_experts_per_tok (9) is more than num_experts"},
        {QWEN3_MOE, "'moe_intermediate_size': 0", "moe_intermediate_size"},
        {QWEN3_MOE, "'decoder_sparse_step': 0", "decoder_sparse_step"},
        {QWEN3_MOE, "'mlp_only_layers': ['0']", "mlp_only_layers must be a list of layer numbers"},
        {QWEN3_MOE, "'mlp_only_layers': 0", "mlp_only_layers"},
        {MIXTRAL, "'num_experts': 0", "num_experts must be"},
        {GLM, "'n_group': 5", "n_group (5) must divide the 12 experts"},
        {GLM, "'n_group': 12, 'topk_group': 8", "n_group (12)*at least 2"},
        {GLM, "'n_group': 2, 'topk_group': 3", "topk_group must be a whole number from 1 to 2"},
        {GLM, "'n_group': 2", "topk_group (1) leaves 6 experts, but each token picks 8"},
        {GLM, "'n_shared_experts': 4000000", "n_shared_experts"},
        {GLM, "'partial_rotary_factor': 0.4", "partial_rotary_factor leaves 3 elements"},
        {GLM, "'partial_rotary_factor': 2", "partial_rotary_factor must be"},
        {GEMMA2, "'attn_logit_softcapping': 0", "attn_logit_softcapping must be"},
        {GEMMA3, "'rope_parameters': {'rope_theta': 9}", "rope_parameters must have an object for"},
        {GEMMA3, "'sliding_window_pattern': 0", "sliding_window_pattern"},
        {GEMMA4, "'enable_moe_block': true", "is missing"},
        {GEMMA4, "'global_head_dim': 7", "full_attention have 2 KV heads of size 7"},
        {GEMMA4, "'attention_k_eq_v': true, 'num_global_key_value_heads': 3", "have 3 KV heads"},
        {GEMMA4, "'per_layer_config': {'1': {'head_dim': 514}}", "per_layer_config: head_dim"},
        {GEMMA4, "'per_layer_config': [1]", "per_layer_config must be an object"},
        {GEMMA4, "'layer_types': ['full_attention', 'sliding_attention']", "must end with full"},
        {PHI3, LONGROPE("[1, 2, 3]"), "long_factor must be a list of 4 numbers above 0"},
        {PHI3, LONGROPE("[1, 2, 3, 0]"), "long_factor"},
        {PHI3, LONGROPE("[1, 2, 3, -4]"), "long_factor"},
        {MINISTRAL3, "'rope_parameters': {'llama_4_scaling_beta': -1}", "llama_4_scaling_beta"},
        {GEMMA3_RELEASE, "", "text_config must be an object"},
        {GEMMA3_RELEASE, "'text_config': {'head_dim': 7}", "text_config: head_dim"},
    };
    expect_each_refused(cases, COUNT_OF(cases), TROUPE_CORRUPT);
}

static void random_setting_patch(uint64_t bits)
{
    static const char *const names[] = {"num_experts",
                                        "num_experts_per_tok",
                                        "top_k_experts",
                                        "n_routed_experts",
                                        "n_group",
                                        "topk_group",
                                        "n_shared_experts",
                                        "moe_intermediate_size",
                                        "enable_moe_block",
                                        "mlp_only_layers",
                                        "decoder_sparse_step",
                                        "head_dim",
                                        "global_head_dim",
                                        "num_global_key_value_heads",
                                        "attention_k_eq_v",
                                        "per_layer_config",
                                        "layer_types",
                                        "sliding_window",
                                        "partial_rotary_factor",
                                        "rope_scaling",
                                        "rope_parameters",
                                        "original_max_position_embeddings",
                                        "num_hidden_layers"};
    static const char *const values[] = {"0",
                                         "1",
                                         "2",
                                         "3",
                                         "8",
                                         "0.5",
                                         "-1",
                                         "4294967295",
                                         "null",
                                         "true",
                                         "'x'",
                                         "[]",
                                         "[1]",
                                         "{}",
                                         "{'0': {'head_dim': 2}}",
                                         "{'type': 'yarn'}",
                                         "{'type': 'proportional'}"};
    char text[128];
    snprintf(text, sizeof text, "'%s': %s", names[bits % COUNT_OF(names)],
             values[(bits >> 32) % COUNT_OF(values)]);
    fixture_patch("config.json", text);
}

Test(family, random_settings_give_an_error_or_a_program_that_can_be_sharded)
{
    static const char *const families[] = {QWEN3_MOE, MIXTRAL, GLM,  GPT_OSS,   GEMMA2,
                                           GEMMA3,    GEMMA4,  PHI3, MINISTRAL3};
    uint32_t accepted = 0;
    uint32_t refused = 0;
    for (uint64_t seed = 0; seed < 450; seed++) {
        fixture_create_family(families[seed % COUNT_OF(families)], "");
        for (uint64_t i = 0; i < 3; i++)
            random_setting_patch(draw_bits(seed, i));
        struct error error;
        model = model_open(folder.text, NULL, true, &allocator_system, &error);
        if (!model) {
            refused++;
            cr_assert(error.status == TROUPE_CORRUPT || error.status == TROUPE_UNSUPPORTED, "%s",
                      error.message);
        } else if (shard_check(model_program(model), 2, &error)) {
            accepted++;
            cr_assert(model_shard(model, 1, 2, &error), "%s", error.message);
        }
    }
    cr_assert(accepted > 50 && refused > 50, "%u accepted, %u refused", accepted, refused);
}

Test(family, a_known_type_under_another_architecture_names_its_own)
{
    fixture_create_family(FAMILY("Gemma3ForCausalLM", "gemma3"), "");
    expect_refused(true, TROUPE_UNSUPPORTED,
                   "Gemma3ForCausalLM*whose architecture is Gemma3ForConditionalGeneration");
}

Test(family, a_release_has_the_end_tokens_of_both_levels_and_the_tie_of_the_outer)
{
    fixture_create_family(GEMMA3_RELEASE, "'eos_token_id': [106], 'tie_word_embeddings': false, "
                                          "'text_config': {'tie_word_embeddings': true}");
    const struct model_config *config = expect_opened(true);
    cr_assert_str_eq(config->architecture, "Gemma3ForConditionalGeneration");
    cr_assert(config->end_token_count == 2 && config->end_tokens[0] == 1 &&
              config->end_tokens[1] == 106);
    cr_assert_not(config->tied_head);
}

Test(family, longrope_takes_its_long_factors_only_for_a_context_above_the_original)
{
    fixture_create_family(PHI3, LONGROPE("[4, 4, 4, 4]"));
    const struct model_config *config = expect_opened(true);
    cr_assert(config->default_context == 64 && config->max_context == 512);
    model_set_context(model, 64);
    cr_assert_eq(model_program(model)->frequencies[0], 1);
    model_set_context(model, 65);
    cr_assert_eq(model_program(model)->frequencies[0], 0.25F);
}

static struct fingerprint fingerprint_with(const char *family, const char *changes)
{
    fixture_create_family(family, changes);
    expect_opened(true);
    struct fingerprint print;
    struct error error;
    cr_assert(model_fingerprint(model, &print, &error), "%s", error.message);
    return print;
}

static bool fingerprints_equal(struct fingerprint a, struct fingerprint b)
{
    return strcmp(a.shape, b.shape) == 0 && a.settings == b.settings && a.weights == b.weights;
}

static void expect_all_distinct(const char *family, const char *const *changes, size_t count)
{
    struct fingerprint prints[16];
    cr_assert_leq(count, COUNT_OF(prints));
    for (size_t i = 0; i < count; i++) {
        prints[i] = fingerprint_with(family, changes[i]);
        cr_expect(fingerprints_equal(prints[i], fingerprint_with(family, changes[i])));
        for (size_t j = 0; j < i; j++)
            cr_expect_not(fingerprints_equal(prints[i], prints[j]), "{%s} and {%s}", changes[i],
                          changes[j]);
    }
}

Test(family, each_setting_of_granite_changes_the_fingerprint)
{
    static const char *const changes[] = {
        "",
        "'embedding_multiplier': 2",
        "'attention_multiplier': 2",
        "'residual_multiplier': 2",
        "'logits_scaling': 2",
        "'attention_bias': true",
        "'mlp_bias': true",
        "'tie_word_embeddings': true",
    };
    expect_all_distinct(GRANITE, changes, COUNT_OF(changes));
}

Test(family, each_setting_of_smollm3_changes_the_fingerprint)
{
    static const char *const changes[] = {
        "",
        "'no_rope_layers': [0, 1]",
        "'no_rope_layers': [0, 0]",
        "'no_rope_layer_interval': 2",
        "'no_rope_layer_interval': 2, 'use_sliding_window': true, 'sliding_window': 8",
        "'no_rope_layer_interval': 2, 'use_sliding_window': true, 'sliding_window': 9",
        "'attention_bias': true",
        "'mlp_bias': true",
        "'tie_word_embeddings': true",
    };
    expect_all_distinct(SMOLLM3, changes, COUNT_OF(changes));
}

Test(family, each_setting_of_routing_changes_the_fingerprint)
{
    static const char *const changes[] = {
        "",
        "'num_experts_per_tok': 7",
        "'norm_topk_prob': false",
        "'routed_scaling_factor': 2",
        "'n_group': 3, 'topk_group': 2",
        "'n_shared_experts': 0",
        "'first_k_dense_replace': 0",
    };
    expect_all_distinct(GLM, changes, COUNT_OF(changes));
}

Test(family, each_setting_of_gemma_changes_the_fingerprint)
{
    static const char *const second[] = {
        "",
        "'attn_logit_softcapping': null",
        "'final_logit_softcapping': 20",
        "'query_pre_attn_scalar': 64",
        "'sliding_window': 8",
    };
    expect_all_distinct(GEMMA2, second, COUNT_OF(second));
    static const char *const third[] = {
        "",
        "'rope_local_base_freq': 100",
        "'sliding_window_pattern': 2",
        "'sliding_window_pattern': 2, 'rope_scaling': {'rope_type': 'linear', 'factor': 8}",
    };
    expect_all_distinct(GEMMA3, third, COUNT_OF(third));
    static const char *const fourth[] = {
        "",
        "'global_head_dim': 32",
        "'attention_k_eq_v': true",
        "'attention_k_eq_v': true, 'num_global_key_value_heads': 1",
        ("'enable_moe_block': true, 'num_experts': 4, 'top_k_experts': 2, "
         "'moe_intermediate_size': 8"),
    };
    expect_all_distinct(GEMMA4, fourth, COUNT_OF(fourth));
}

Test(family, each_variant_of_rope_changes_the_fingerprint)
{
    static const char *const gains[] = {
        "'rope_parameters': {}",
        "'rope_parameters': {'llama_4_scaling_beta': 0.1}",
        "'rope_parameters': {'llama_4_scaling_beta': 0.2}",
        "'rope_parameters': {'llama_4_scaling_beta': 0.2, 'original_max_position_embeddings': 8}",
    };
    expect_all_distinct(MINISTRAL3, gains, COUNT_OF(gains));
    static const char *const parts[] = {
        "",
        "'partial_rotary_factor': 1",
        "'rope_scaling': {'type': 'yarn', 'factor': 1, 'attention_factor': 2}",
        "'rope_scaling': {'type': 'yarn', 'factor': 1, 'attention_factor': 3}",
    };
    expect_all_distinct(GLM, parts, COUNT_OF(parts));
}

Test(family, the_long_factors_change_the_fingerprint)
{
    static const char *const changes[] = {LONGROPE("[1, 2, 3, 4]"), LONGROPE("[1, 2, 3, 5]")};
    expect_all_distinct(PHI3, changes, COUNT_OF(changes));
}

Test(family, two_spellings_of_one_model_have_one_fingerprint)
{
    cr_expect(fingerprints_equal(fingerprint_with(SMOLLM3, "'no_rope_layer_interval': 2"),
                                 fingerprint_with(SMOLLM3, "'no_rope_layers': [true, false]")));
}

static void allocations_fail_in_turn(void)
{
    /* Under ASan an arena makes thousands of allocations, and later ones are sampled. */
    for (size_t fail_at = 1;; fail_at += 1 + fail_at / 128) {
        struct test_allocator failing;
        test_allocator_init(&failing, fail_at);
        struct error error;
        struct model *opened = model_open(folder.text, NULL, true, &failing.allocator, &error);
        model_close(opened);
        cr_assert_eq(failing.live, 0);
        if (opened)
            break;
        cr_assert_eq(error.status, TROUPE_NO_MEMORY, "%s", error.message);
        cr_assert_lt(failing.requests, fail_at + 30, "after allocation %zu", fail_at);
    }
}

Test(family, building_stops_allocating_once_memory_has_run_out)
{
    fixture_create_family(SMOLLM3, "'num_hidden_layers': 1024");
    allocations_fail_in_turn();
    fixture_create_family(GEMMA4,
                          "'enable_moe_block': true, 'num_experts': 64, 'top_k_experts': 2, "
                          "'moe_intermediate_size': 8");
    allocations_fail_in_turn();
}
