/* Drives the chat template through its public header. */
#include "tests/text/template/rendering.h"

#include <criterion/criterion.h>
#include <stdio.h>

#include "runtime/integer.h"
#include "runtime/utf8.h"
#include "tests/support/test_allocator.h"

const char rendering_tour[] =
    "{# a comment #}{{ bos_token }}{% raw %}{{ raw }}{% endraw %}\n"
    "{%- macro show(v, depth=0) -%}\n"
    "  {%- if v is mapping %}{% for k, w in v | dictsort %}{{ k ~ show(w, depth + 1) }}{% endfor %}"
    "  {%- elif v is string %}{{ v[::-1] | upper | center(9) }}{{ v.split('é') | join('-') }}"
    "  {%- else %}{{ v | tojson(indent=depth, sort_keys=true) | indent }}{% endif -%}\n"
    "{%- endmacro %}{% macro wrap() %}({{ caller(*varargs) }}){% endmacro %}\n"
    "{% set ns = namespace(all='', count=0x10) %}\n"
    "{% for m in messages if m.role != 'system' %}\n"
    "  {% if loop.last and not loop.first %}{% break %}{% elif not m %}{% continue %}{% endif %}\n"
    "  {% set ns.all = ns.all + m['content'].strip()[1:] + loop.cycle('\\u00e9', \"\\n\") %}\n"
    "  {% generation %}{{ show(m) }}{% endgeneration %}\n"
    "{% else %}none{% endfor %}\n"
    "{% set block | trim %} {{ ns.all.replace('a', 'b', 2) }} {% endset %}{{ [block, (1.5,)] }}\n"
    "{% with n = 7 // 2 * -3 % 5 ** 2 %}{{ '%03d %s' % (n, none) if 1 < n <= 99 }}{% endwith %}\n"
    "{% call(x) wrap(2.5e1) %}{{ '{:>6.1f}'.format(x | round) }}{% endcall %}\n"
    "{% filter title %}{{ tools | selectattr('n', 'ge', 1) | map(attribute='n') | sort | sum }}"
    "{{ range(5) | batch(2, '7' | int) | first | unique | max }}{% endfilter %}\n"
    "{{ strftime_now('%Y') }}{{ {'a': {}}.get('a').items() | list | length is odd }}"
    "{{ missing | default('x y z') | truncate(4) | e }}{{ ' a b'.rsplit(none, 1)[0].find('a') }}";

const char rendering_tour_chat[] =
    "{'messages': [{'role': 'system', 'content': 'Be brief'},"
    " {'role': 'user', 'content': ' café 😀 ', 'more': {'b': [1, 2.5, null], 'a': true}},"
    " {'role': 'assistant', 'content': 'Hi'}], 'tools': [{'n': 2}, {'n': 0}, {'n': 1}]}";

struct path rendering_folder(const char *source)
{
    struct path folder = folder_create();
    folder_write_text(&folder, "chat_template.jinja", source);
    folder_write_text(&folder, "tokenizer_config.json", "{\"bos_token\": \"<s>\"}");
    return folder;
}

static json_t *chat_parse(const char *chat)
{
    char *text = strdup(chat ? chat : "{}");
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_error_t syntax;
    json_t *variables = json_loads(text, JSON_ALLOW_NUL, &syntax);
    free(text);
    cr_assert(variables, "%s", syntax.text);
    if (!json_object_get(variables, "messages"))
        json_object_set_new(variables, "messages",
                            json_pack("[{ssss}]", "role", "user", "content", "Hi"));
    return variables;
}

static json_t *member_take(json_t *object, const char *key)
{
    json_t *member = json_incref(json_object_get(object, key));
    json_object_del(object, key);
    return member;
}

static void output_keep(struct rendering *rendering, const struct marked_text *out)
{
    cr_assert_eq(out->text.size, out->from_caller.size);
    cr_assert_eq(utf8_valid_prefix(out->text.bytes, out->text.size), out->text.size);
    cr_assert(rendering->succeeded || out->text.size == 0);
    rendering->size = out->text.size;
    size_t kept = MIN(out->text.size, sizeof rendering->text - 1);
    size_t shown = 0;
    bool inside = false;
    for (size_t i = 0; i <= kept && shown + 4 < sizeof rendering->shown; i++) {
        bool marked = i < kept && out->from_caller.bytes[i];
        if (marked != inside)
            shown += sprintf(rendering->shown + shown, marked ? "«" : "»");
        inside = marked;
        if (i < kept)
            rendering->shown[shown++] = rendering->text[i] = out->text.bytes[i];
    }
}

struct rendering rendering_of_folder(const struct path *folder, const char *chat,
                                     const troupe_allocator *allocator)
{
    struct rendering rendering = {0};
    struct chat_template *template;
    if (!chat_template_load(&template, folder->text, NULL, allocator, &rendering.error))
        return rendering;
    cr_assert(template);

    json_t *variables = chat_parse(chat);
    json_t *messages = member_take(variables, "messages");
    json_t *tools = member_take(variables, "tools");
    struct marked_text out = marked_text_empty(allocator);
    rendering.succeeded =
        chat_template_render(template, &(struct chat){messages, tools, variables, RENDERING_NOW},
                             &out, &rendering.error);
    output_keep(&rendering, &out);

    marked_text_free(&out);
    json_decref(tools);
    json_decref(messages);
    json_decref(variables);
    chat_template_free(template);
    return rendering;
}

struct rendering rendering_of(const char *source, const char *chat)
{
    struct test_allocator test;
    test_allocator_init(&test, 0);
    struct path folder = rendering_folder(source);
    struct rendering rendering = rendering_of_folder(&folder, chat, &test.allocator);
    folder_remove(&folder);
    cr_assert_eq(test.live, 0);
    return rendering;
}

void rendering_expect(const char *source, const char *chat, const char *expected)
{
    struct rendering rendering = rendering_of(source, chat);
    cr_expect(rendering.succeeded, "%.200s\nfailed: %s", source, rendering.error.message);
    cr_expect_str_eq(rendering.shown, expected, "%.200s\ngave     %s\nexpected %s", source,
                     rendering.shown, expected);
}

void rendering_expect_failure(const char *source, const char *chat, const char *words)
{
    struct rendering rendering = rendering_of(source, chat);
    cr_expect(rendering.error.status == TROUPE_TEMPLATE && strstr(rendering.error.message, words),
              "%.200s\nexpected \"%s\", got \"%s\"", source, words,
              rendering.succeeded ? rendering.shown : rendering.error.message);
}
