/* What each family's own settings do to its program: refusals, the fingerprint and its cost. */
#include <stdio.h>
#include <string.h>

#include "runtime/integer.h"
#include "tests/model/fixture.h"
#include "tests/support/test_allocator.h"

TestSuite(family, .timeout = 60, .fini = fixture_reset);

#define GRANITE "'architectures': ['GraniteForCausalLM'], 'model_type': 'granite'"
#define SMOLLM3 "'architectures': ['SmolLM3ForCausalLM'], 'model_type': 'smollm3'"

static void config_write(const char *family, const char *changes)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("config.json", family);
    fixture_patch("config.json", changes);
}

Test(family, granite_refuses_a_multiplier_that_is_not_a_positive_float)
{
    static const char *const names[] = {"embedding_multiplier", "attention_multiplier",
                                        "residual_multiplier", "logits_scaling"};
    static const char *const values[] = {"0", "-1", "1e39", "1e-39", "'2'", "true", "[2]"};
    for (size_t name = 0; name < COUNT_OF(names); name++) {
        for (size_t value = 0; value < COUNT_OF(values); value++) {
            char text[128];
            snprintf(text, sizeof text, "'%s': %s", names[name], values[value]);
            config_write(GRANITE, text);
            snprintf(text, sizeof text, "config.json: %s must be a number above 0", names[name]);
            expect_refused(true, TROUPE_CORRUPT, text);
        }
    }
}

Test(family, a_scale_on_the_scores_that_float32_cannot_hold_is_refused)
{
    config_write(GRANITE, "'attention_multiplier': 3e38");
    expect_refused(true, TROUPE_CORRUPT, "multiplier on attention's scores (3e+38)");
    config_write(GRANITE, "'attention_multiplier': 1e-30, "
                          "'rope_scaling': {'type': 'yarn', 'attention_factor': 1e-15}");
    expect_refused(true, TROUPE_CORRUPT, "multiplier on attention's scores (1e-30)");
}

Test(family, granite_refuses_a_sliding_window)
{
    config_write(GRANITE, "'sliding_window': 8");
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
        config_write(SMOLLM3, cases[i][0]);
        expect_refused(true, TROUPE_CORRUPT, cases[i][1]);
    }
}

static struct fingerprint fingerprint_with(const char *family, const char *changes)
{
    config_write(family, changes);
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

Test(family, two_spellings_of_one_model_have_one_fingerprint)
{
    cr_expect(fingerprints_equal(fingerprint_with(SMOLLM3, "'no_rope_layer_interval': 2"),
                                 fingerprint_with(SMOLLM3, "'no_rope_layers': [true, false]")));
}

Test(family, building_stops_allocating_once_memory_has_run_out)
{
    config_write(SMOLLM3, "'num_hidden_layers': 1024");
    /* Under ASan an arena makes thousands of allocations, and later ones are sampled. */
    for (size_t fail_at = 1;; fail_at += 1 + fail_at / 128) {
        struct test_allocator failing;
        test_allocator_init(&failing, fail_at);
        struct error error;
        struct model *opened = model_open(folder.text, true, &failing.allocator, &error);
        model_close(opened);
        cr_assert_eq(failing.live, 0);
        if (opened)
            break;
        cr_assert_eq(error.status, TROUPE_NO_MEMORY, "%s", error.message);
        cr_assert_lt(failing.requests, fail_at + 30, "after allocation %zu", fail_at);
    }
}
