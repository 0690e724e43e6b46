/* Overrides give the model that an edited config.json would. */
#include "model/config/overrides.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/model/fixture.h"

#define YARN "'rope_type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 2048"

TestSuite(overrides, .timeout = 60, .fini = fixture_reset);

static const char *quoted(const char *text)
{
    static char texts[4][512];
    static size_t count;
    char *copy = texts[count++ % COUNT_OF(texts)];
    snprintf(copy, sizeof texts[0], "%s", text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static uint64_t settings_of(const char *in_file, const char *given)
{
    fixture_create((struct tiny_model){0});
    fixture_patch("config.json", in_file);
    overrides = given ? quoted(given) : NULL;
    uint32_t context = expect_opened(true)->max_context;
    struct fingerprint print;
    cr_assert(model_fingerprint(model, &print, &(struct error){0}));
    return print.settings + context;
}

Test(overrides, scaling_is_replaced_and_the_base_is_kept_in_every_form_of_config)
{
    static const char *const files[] = {
        "'rope_theta': 500",
        "'rope_parameters': {'rope_type': 'default', 'rope_theta': 500}",
        "'rope_theta': 500, 'rope_scaling': {'rope_type': 'linear', 'factor': 2}",
        "'rope_scaling': {'rope_type': 'linear', 'factor': 2, 'rope_theta': 500}",
    };
    uint64_t yarn = settings_of("'rope_theta': 500, 'rope_scaling': {" YARN "}", NULL);
    uint64_t rebased = settings_of("'rope_theta': 70, 'rope_scaling': {" YARN "}", NULL);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        uint64_t plain = settings_of(files[i], NULL);
        cr_expect_neq(plain, yarn);
        cr_expect_eq(settings_of(files[i], "{}"), plain, "%s", files[i]);
        cr_expect_eq(settings_of(files[i], "{'rope_scaling': {" YARN "}}"), yarn, "%s", files[i]);
        cr_expect_eq(settings_of(files[i], "{'rope_parameters': {" YARN "}}"), yarn, "%s",
                     files[i]);
        cr_expect_eq(settings_of(files[i], "{'rope_theta': 70, 'rope_scaling': {" YARN "}}"),
                     rebased);
        cr_expect_eq(settings_of(files[i], "{'rope_parameters': {'rope_theta': 70, " YARN "}}"),
                     rebased);
    }
}

Test(overrides, reach_the_text_model_of_a_multimodal_release)
{
    json_t *config = json_loads(quoted("{'model_type': 'm', 'text_config': {'model_type': 't', "
                                       "'a': 'old', 'b': 'old', 'c': 'old'}}"),
                                0, NULL);
    json_t *expected =
        json_loads(quoted("{'model_type': 'n', 'a': 'new', 'b': 'new', 'text_config': "
                          "{'model_type': 't', 'a': 'new', 'b': 'own', 'c': 'old'}}"),
                   0, NULL);
    cr_assert(config_override(
        config, quoted("{'model_type': 'n', 'text_config': {'b': 'own'}, 'a': 'new', 'b': 'new'}"),
        &(struct error){0}));
    cr_expect(json_equal(config, expected));
    json_decref(config);
    json_decref(expected);
}

Test(overrides, a_fault_in_them_is_named)
{
    static char large[OVERRIDES_MAX_BYTES + 2];
    fixture_create((struct tiny_model){0});
    const char *const cases[][2] = {
        {"{rope", "is not valid JSON"},
        {"[]", "must be a JSON object"},
        {"{\"text_config\": {}}", "whose config.json has one"},
        {memset(large, ' ', sizeof large - 1), "the limit is"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        cr_assert_null(model_open(folder.text, cases[i][0], true, &allocator_system, &error));
        cr_expect(error.status == TROUPE_INVALID && strstr(error.message, cases[i][1]), "%s",
                  error.message);
        cr_expect_str_eq(error.field, "config_overrides_json");
    }
    overrides = quoted("{'rope_scaling': {'rope_type': 'yam'}}");
    expect_refused(true, TROUPE_UNSUPPORTED, "with --model-config: *yam");
}
