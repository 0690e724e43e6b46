/* An error says where it is and what is wrong. */
#include <criterion/criterion.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/text/template/rendering.h"

TestSuite(errors, .timeout = 60);

static void failures_expect(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++)
        rendering_expect_failure(cases[i][0], NULL, cases[i][1]);
}

Test(errors, in_syntax_give_line_and_column)
{
    static const char *const cases[][2] = {
        {"é\r\n世界 {{ 1 + }}", "line 2, column 11: expected an expression, found '}}'"},
        {"{% if 1 %}\n{% endfor %}", "line 2, column 4: expected 'endif', found 'endfor'"},
        {"{% for a in b %}", "line 1, column 17: expected 'endfor', found the end"},
        {"{% endif %}", "line 1, column 4: 'endif' belongs to no open tag"},
        {"a\n {{ 'b }}", "line 2, column 5: the string has no closing quote"},
        {"a {{ (1 }}", "line 1, column 3: the tag has no closing '}}'"},
        {"\n{# a", "line 2, column 1: the comment has no closing"},
        {"{{ a ? b }}", "line 1, column 6: unexpected character '?'"},
        {"{{ '\\ud800' }}", "line 1, column 4: the string has a \\u escape"},
        {"a\nb\xFF", "line 2, column 2: not valid UTF-8"},
        {"{% set a[0] = 1 %}", "line 1, column 9: only a name"},
        {"{% for a in b %}{% macro m() %}{% break %}", "belong in the body of a loop"},
    };
    failures_expect(cases, COUNT_OF(cases));
}

Test(errors, in_rendering_point_at_the_operation)
{
    static const char *const cases[][2] = {
        {"\n{{ 'a' + 'b' + 1 }}", "line 2, column 14: cannot apply + to str and int"},
        {"{{ messages[0].name.first }}", "line 1, column 21: 'name' is undefined"},
        {"{{ 1 // (1 - 1) }}", "line 1, column 6: division by zero"},
        {"{% for t in tools %}{% endfor %}", "column 13: cannot iterate over a value of type None"},
        {"{% macro m() %}\n{{ none | length }}{% endmacro %}\n{{ m() }}", "line 2, column 11: "},
        {"{{ 'a'.replace('a') }}", "column 8: the arguments do not fit replace(old, new, count?)"},
        {"{{ [].append(1) }}", "there is no method 'append'"},
    };
    failures_expect(cases, COUNT_OF(cases));
}

Test(errors, name_what_jinja_has_and_this_does_not)
{
    static const char *const cases[][2] = {
        {"{{ ('a' | safe).replace('a', '<') }}", "'replace' is not supported on what 'safe'"},
        {"{{ ('%s' | e) % '<' }}", "'%' is not supported on what 'safe'"},
        {"{% include 'a' %}", "expected a supported tag, found 'include'"},
        {"{% for a in b recursive %}{% endfor %}", "recursive loops are not supported"},
        {"{{ 'a' | urlize }}", "the filter 'urlize' is not supported"},
        {"{{ '{:,}'.format(1000) }}", "the format ':,' is not supported"},
        {"{{ 2 ** 63 }}", "integers beyond 64 bits are not supported"},
        {"{{ 9223372036854775808 }}", "integers beyond 64 bits are not supported"},
        {"{{ [1] | select }}", "cannot print a value of type generator"},
    };
    failures_expect(cases, COUNT_OF(cases));
}

Test(errors, raised_by_the_template_keep_its_words)
{
    struct rendering rendering =
        rendering_of("text\n{{ raise_exception('100%s no ' + messages[0].role) }}", NULL);
    cr_assert_eq(rendering.error.status, TROUPE_TEMPLATE);
    cr_assert_str_eq(rendering.error.message, "chat template, line 2, column 4: 100%s no user");
}

Test(errors, in_the_chat_name_the_field)
{
    struct path folder = rendering_folder("{{ messages }}");
    struct chat_template *template;
    struct error error;
    cr_assert(chat_template_load(&template, folder.text, NULL, &allocator_system, &error));
    folder_remove(&folder);

    json_t *parts = json_pack("[[] [s] [o] {si}]", "a", json_string_nocheck("\xC3"), "tools", 1);
    const json_t *good = json_array_get(parts, 1);
    const struct {
        struct chat chat;
        const char *field;
    } cases[] = {
        {{.messages = json_array_get(parts, 0)}, "messages"},
        {{.messages = good, .tools = json_array_get(parts, 2)}, "tools_json"},
        {{.messages = good, .variables = good}, "template_kwargs_json"},
        {{.messages = good, .variables = json_array_get(parts, 3)}, "template_kwargs_json"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct marked_text out = marked_text_empty(&allocator_system);
        cr_assert_not(chat_template_render(template, &cases[i].chat, &out, &error));
        cr_assert_eq(error.status, TROUPE_INVALID);
        cr_assert_str_eq(error.field, cases[i].field);
    }
    json_decref(parts);
    chat_template_free(template);
}
