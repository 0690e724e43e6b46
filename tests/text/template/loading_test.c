/* Which files a template and its special tokens come from. */
#include <criterion/criterion.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/text/template/rendering.h"

static struct path folder;

static void folder_setup(void)
{
    folder = folder_create();
}

static void folder_teardown(void)
{
    folder_remove(&folder);
}

TestSuite(loading, .init = folder_setup, .fini = folder_teardown, .timeout = 60);

static void config_write(const char *json)
{
    folder_write_text(&folder, "tokenizer_config.json", json);
}

static void output_expect(const char *chat, const char *expected)
{
    struct rendering rendering = rendering_of_folder(&folder, chat, &allocator_system);
    cr_assert(rendering.succeeded, "%s", rendering.error.message);
    cr_assert_str_eq(rendering.shown, expected);
}

static void error_expect(troupe_status status, const char *words)
{
    struct error error = rendering_of_folder(&folder, NULL, &allocator_system).error;
    cr_assert_eq(error.status, status);
    cr_assert(strstr(error.message, words), "%s", error.message);
}

static bool folder_has_template(void)
{
    struct chat_template *template;
    struct error error;
    cr_assert(chat_template_load(&template, folder.text, NULL, &allocator_system, &error), "%s",
              error.message);
    bool found = template != NULL;
    chat_template_free(template);
    return found;
}

Test(loading, a_folder_may_have_no_template)
{
    cr_assert_not(folder_has_template());
    config_write("{\"bos_token\": \"<s>\", \"chat_template\": null}");
    cr_assert_not(folder_has_template());
}

Test(loading, the_file_wins_over_the_config_even_if_empty)
{
    config_write("{\"chat_template\": \"field\"}");
    output_expect(NULL, "field");
    folder_write_text(&folder, "chat_template.jinja", "");
    output_expect(NULL, "");
}

Test(loading, a_processors_files_count_only_if_the_tokenizer_has_no_template)
{
    folder_write_text(&folder, "processor_config.json", "{\"image_seq_length\": 256}");
    cr_assert_not(folder_has_template());
    folder_write_text(&folder, "chat_template.json", "{\"chat_template\": 3}");
    error_expect(TROUPE_CORRUPT, "chat_template.json");
    folder_write_text(&folder, "chat_template.json", "{\"chat_template\": \"legacy\"}");
    output_expect(NULL, "legacy");
    folder_write_text(&folder, "processor_config.json", "{\"chat_template\": \"processor\"}");
    output_expect(NULL, "processor");
    config_write("{\"chat_template\": \"field\"}");
    output_expect(NULL, "field");
}

Test(loading, tools_choose_the_template_named_tool_use)
{
    config_write("{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"tools\"},"
                 " {\"name\": \"rag\", \"template\": \"{% broken\"},"
                 " {\"name\": \"default\", \"template\": \"plain\"}]}");
    output_expect(NULL, "plain");
    output_expect("{'tools': []}", "tools");
    config_write("{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"tools\"}]}");
    error_expect(TROUPE_TEMPLATE, "is named 'default'");
}

Test(loading, special_tokens_are_strings_or_objects_and_the_templates_own)
{
    folder_write_text(&folder, "chat_template.jinja", "{{ [bos_token, eos_token, pad_token] }}");
    config_write(
        "{\"bos_token\": \"a\", \"eos_token\": {\"content\": \"b\"}, \"pad_token\": null}");
    output_expect(NULL, "['a', 'b', Undefined]");
}

Test(loading, the_token_map_counts_only_beside_an_old_config)
{
    folder_write_text(&folder, "chat_template.jinja", "{{ bos_token }}");
    folder_write_text(&folder, "special_tokens_map.json", "{\"bos_token\": \"map\"}");
    config_write("{\"bos_token\": \"config\"}");
    output_expect(NULL, "map");
    config_write("{\"bos_token\": \"config\", \"added_tokens_decoder\": {}}");
    output_expect(NULL, "config");
}

Test(loading, a_template_that_does_not_parse_fails_only_when_rendered)
{
    folder_write_text(&folder, "chat_template.jinja", "{% if %}");
    cr_assert(folder_has_template());
    error_expect(TROUPE_TEMPLATE, "line 1, column 7");
}

Test(loading, a_damaged_config_is_named)
{
    static const char *const configs[] = {
        "{\"chat_template\": ",
        "{\"chat_template\": 3}",
        "{\"chat_template\": [{\"name\": \"default\"}]}",
    };
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        config_write(configs[i]);
        error_expect(TROUPE_CORRUPT, "tokenizer_config.json");
    }
}
