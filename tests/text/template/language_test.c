/* The language's main promises, without Python. test_template_oracle.py checks the details. */
#include <criterion/criterion.h>
#include <locale.h>
#include <stdlib.h>

#include "tests/text/template/rendering.h"

TestSuite(language, .timeout = 60);

Test(language, tags_take_their_indent_and_line_end_with_them)
{
    rendering_expect("a\n  {% if true %}\nb\n  {% endif %}\n  {{ 1 }}\nc\n", NULL, "a\nb\n  1\nc");
    rendering_expect("a \n{{- 1 -}}\n b {#- note -#} c", NULL, "a1bc");
    rendering_expect("  {%+ if true +%}\r\na{% endif %}", NULL, "  \na");
}

Test(language, values_print_as_in_python)
{
    rendering_expect("{{ [none, true, 2 / 1, 0.1, 1e16, (1,), {'a': \"it's\\n\"}] }}{{ missing }}",
                     NULL, "[None, True, 2.0, 0.1, 1e+16, (1,), {'a': \"it's\\n\"}]");
}

Test(language, tojson_keeps_key_order_and_escapes_only_what_json_must)
{
    rendering_expect("{{ {'b': '<é>\\n', 'a': [1.0, none]} | tojson }}", NULL,
                     "{\"b\": \"<é>\\n\", \"a\": [1.0, null]}");
    rendering_expect("{{ {'a': [1], 'b': {}} | tojson(indent=1) }}", NULL,
                     "{\n \"a\": [\n  1\n ],\n \"b\": {}\n}");
}

Test(language, strings_count_by_character)
{
    rendering_expect("{% set s = 'aé世😀' %}{{ s | length }} {{ s[2] }} {{ s[-1] }} {{ s[1:3] }} "
                     "{{ s[::-2] }} {{ s.find('😀') }}",
                     NULL, "4 世 😀 é世 😀é 3");
}

Test(language, a_nul_in_a_message_is_one_more_character)
{
    struct rendering rendering =
        rendering_of("{{ x | trim }}{{ x | length }}", "{'x': 'a\\u0000b'}");
    cr_assert_eq(rendering.size, 4);
    cr_assert_arr_eq(rendering.text, "a\0b3", 4);
}

Test(language, only_a_namespace_carries_a_value_out_of_a_loop)
{
    rendering_expect("{% set n = 0 %}{% set ns = namespace(n=0) %}{% for i in [1, 2] %}"
                     "{% set n = n + i %}{% set ns.n = ns.n + i %}{% endfor %}{{ n }} {{ ns.n }}",
                     NULL, "0 3");
}

Test(language, a_loop_counts_only_the_items_that_meet_its_condition)
{
    rendering_expect(
        "{% for k, v in {'a': 1, 'b': 0, 'c': 2}.items() if v %}{{ loop.index }}{{ k }}"
        "{{ loop.nextitem }}{{ '.' if loop.last }}{% endfor %}",
        NULL, "1a('c', 2)2c.");
}

Test(language, macros_recurse_and_have_defaults)
{
    rendering_expect("{% macro down(n, by=1) %}{{ n }}{{ down(n - by, by=by) if n > 0 }}"
                     "{% endmacro %}{{ down(2) }} {{ down(4, 2) }}",
                     NULL, "210 420");
}

Test(language, growing_a_string_leaves_its_earlier_values_alone)
{
    rendering_expect("{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}"
                     "{{ a }} {{ b }} {{ c }} {{ b + b }}",
                     NULL, "xy xy1 xy2 xy1xy1");
}

Test(language, the_variables_are_those_of_transformers)
{
    const char *source = "{{ bos_token }} {{ add_generation_prompt }} {{ tools }} {{ documents }}";
    rendering_expect(source, NULL, "<s> True None None");
    rendering_expect(source, "{'bos_token': 'b', 'add_generation_prompt': false, 'tools': []}",
                     "«b» «False» «[]» None");
}

static void numbers_and_dates_check(void)
{
    setenv("TZ", "UTC", 1);
    tzset();
    rendering_expect("{{ 1.5 + '0.25' | float }} {{ '%.2f' % 1234.5 }} {{ 2.675 | round(2) }} "
                     "{{ strftime_now('%A %d %B %Y %H:%M') }}",
                     NULL, "1.75 1234.50 2.67 Friday 07 March 2025 12:34");
}

Test(language, numbers_and_dates_are_written_as_in_python)
{
    numbers_and_dates_check();
}

Test(language, numbers_and_dates_ignore_the_hosts_locale)
{
    cr_assert_not_null(setlocale(LC_ALL, "de_DE.UTF-8"), "install locales-all");
    cr_assert_str_eq(localeconv()->decimal_point, ",");
    numbers_and_dates_check();
}
