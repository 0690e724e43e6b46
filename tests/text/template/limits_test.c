/* No template or chat can hang a render, or exhaust the host's stack or memory, and no real one
 * comes near the limits. */
#include <criterion/criterion.h>
#include <pthread.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/text/template/rendering.h"

#ifdef __SANITIZE_ADDRESS__
#define STACK_BYTES (1 << 20)
#else
#define STACK_BYTES (256 << 10)
#endif

TestSuite(limits, .timeout = 120);

/* The five parts in order, the second and fourth `count` times each. */
static struct buffer text_nest(const char *const parts[5], int count)
{
    struct buffer text = {.allocator = &allocator_system};
    for (int part = 0; part < 5; part++)
        for (int i = 0; i < (part % 2 ? count : 1); i++)
            buffer_append(&text, parts[part], strlen(parts[part]));
    return text;
}

Test(limits, stop_endless_work)
{
    rendering_expect_failure("{% set r = range(99999) %}{% for a in r %}{% for b in r %}"
                             "{% endfor %}{% endfor %}",
                             NULL, "over the limit of 50000000 steps");
    rendering_expect_failure("{% set s = 'abcdefgh' * 99999 %}{% for a in range(99999) %}"
                             "{{ 'z' in s }}{% endfor %}",
                             NULL, "over the limit of 50000000 steps");
}

Test(limits, stop_endless_text_and_memory)
{
    static const char *const cases[][2] = {
        {"{{ 'ab' * 2 ** 62 }}", "32.0 MiB of text"},
        {"{% set s = 'abcdefgh' * 9999 %}{% for a in range(999) %}{{ s }}{% endfor %}", "of text"},
        {"{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s + n.s %}"
         "{% endfor %}",
         "of text"},
        {"{{ '%99999999999d' % 1 }}", "of text"},
        {"{{ [1, 2] * 2 ** 62 }}", "256.0 MiB of memory"},
        {"{% for a in range(999) %}{% set b = [0] * 9999999 %}{% endfor %}", "of memory"},
        {"{{ range(0 - 2 ** 62, 2 ** 62) }}", "100000 items in a range"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        rendering_expect_failure(cases[i][0], NULL, cases[i][1]);
}

Test(limits, refuse_a_huge_template)
{
    struct buffer source = text_nest((const char *[]){"", "abcd", "a", "", ""}, 1 << 18);
    rendering_expect_failure(source.bytes, NULL, "over the limit of 1.0 MiB");
    buffer_free(&source);
}

static void *nestings_refuse(void *unused)
{
    static const char *const templates[][5] = {
        {"{{ ", "(", "1", ")", " }}"},
        {"{{ ", "[", "", "]", " }}"},
        {"{{ ", "not ", "1", "", " }}"},
        {"{{ ", "-", "1", "", " }}"},
        {"{{ ", "1 if 0 else ", "1", "", " }}"},
        {"{{ ", "dict(a=", "1", ")", " }}"},
        {"{{ ", "", "'a'", ".strip()", " }}"},
        {"{{ ", "", "'a'", "[:]", " }}"},
        {"", "{% if 1 %}", "", "{% endif %}", ""},
        {"", "{% for a in [1] %}", "", "{% endfor %}", ""},
        {"", "{% set a %}", "", "{% endset %}", ""},
        {"{{ 'a' | map(", "'map', ", "'upper'", "", ") }}"},
    };
    static const char *const recursions[] = {
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% for a in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "{% set n = namespace() %}{% set n.n = n %}{{ n }}",
        "{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}"
        "{{ n.a | tojson }}",
        "{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}"
        "{{ n.a == n.a[0] }}",
    };
    const char *refusal = "over the limit of 512 levels of nesting";
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        struct buffer source = text_nest(templates[i], 2000);
        rendering_expect_failure(source.bytes, NULL, refusal);
        buffer_free(&source);
    }
    for (size_t i = 0; i < COUNT_OF(recursions); i++)
        rendering_expect_failure(recursions[i], NULL, refusal);
    struct buffer chat = text_nest((const char *[]){"{'x': ", "[", "", "]", "}"}, 600);
    rendering_expect_failure("", chat.bytes, refusal);
    buffer_free(&chat);
    return unused;
}

Test(limits, stop_deep_nesting_on_a_small_stack)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    cr_assert_eq(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
    cr_assert_eq(pthread_create(&thread, &attributes, nestings_refuse, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

Test(limits, do_not_count_long_sums_and_elifs_as_nesting)
{
    static const char *const templates[][5] = {
        {"{{ ", "1 + ", "0", "", " }}"},
        {"{% if 0 %}", "{% elif 0 %}", "{% else %}2000", "", "{% endif %}"},
    };
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        struct buffer source = text_nest(templates[i], 2000);
        rendering_expect(source.bytes, NULL, "2000");
        buffer_free(&source);
    }
}

/* Copying the string in each iteration would take 50 GB. */
Test(limits, allow_a_long_chat_to_be_gathered_in_one_string)
{
    enum {
        MESSAGES = 10000,
        CONTENT_BYTES = 500,
    };
    struct buffer message = text_nest(
        (const char *[]){", {'role': 'user', 'content': '", "a", "'}", "", ""}, CONTENT_BYTES);
    struct buffer chat =
        text_nest((const char *[]){"{'messages': [{}", message.bytes, "]}", "", ""}, MESSAGES);
    struct rendering rendering =
        rendering_of("{% set ns = namespace(all='') %}{% for m in messages[1:] %}"
                     "{% set ns.all = ns.all + m.content | trim + '\\n' %}{% endfor %}{{ ns.all }}",
                     chat.bytes);
    cr_assert(rendering.succeeded, "%s", rendering.error.message);
    cr_assert_eq(rendering.size, MESSAGES * (CONTENT_BYTES + 1));
    buffer_free(&chat);
    buffer_free(&message);
}
