/* What masks allow, token by token. JSON has ' for ". tests/server checks many more outputs against
 * the jsonschema library. */
#include "tests/text/mask_checks.h"

TestSuite(grammar, .timeout = 120, .fini = finish);

static void expect_schema(const char *schema, const char *const *good, const char *const *bad)
{
    begin(HERMES, false);
    expect((troupe_request){.json_schema = schema}, good, bad);
}

Test(grammar, any_object_is_json_with_bounded_whitespace)
{
    expect_schema("{'type': 'object'}",
                  TEXTS("{}", "{'a':[1,-2.5e-3,true,null,{'你':'\\u00e9\\n\\\\'}]}",
                        "{\n  'a': [\n    12\n  ]\n}"),
                  TEXTS("", "[]", "{", "{} ", "{'a':01}", "{'a':1,}", "{'a':'\n'}", "{'a':'\\x'}",
                        "{'a':'\\ud800'}", "{  }", "{\n\n}", "{'a':1e999}"));
}

Test(grammar, only_required_members_must_come)
{
    expect_schema("{'properties': {'a': {'type': 'null'}, '名': {'type': 'boolean'},"
                  " 'c': {'const': 1, 'enum': [1, 2]}}, 'required': ['名']}",
                  TEXTS("{'名':true}", "{'a':null, '名':false, 'c':1}", "{'名': true,'c': 1}"),
                  TEXTS("{}", "{'a':null}", "{,'名':true}", "{'名':true,}", "{'名':true,'c':2}",
                        "{'名':true,'d':1}"));
}

Test(grammar, required_members_keep_their_order_and_optional_ones_come_anywhere_once)
{
    expect_schema("{'properties': {'a': {}, 'x': {}, 'b': {}, 'y': {}, 'never': false},"
                  " 'required': ['y', 'x']}",
                  TEXTS("{'x':1,'y':2}", "{'b':1,'a':1,'x':1,'y':2}", "{'x':1,'y':2,'b':1,'a':1}",
                        "{'b':{'b':1},'x':1,'a':1,'y':2}"),
                  TEXTS("{'y':2,'x':1}", "{'a':1,'x':1,'a':1,'y':2}", "{'x':1,'x':1,'y':2}",
                        "{'x':1,'a':1}", "{'x':1,'y':2,'never':1}"));
}

Test(grammar, other_members_follow_their_own_schema_and_take_no_listed_name)
{
    expect_schema("{'properties': {'ab': {'type': 'null'}, 'é/🦙': {'type': 'null'}},"
                  " 'required': ['r'], 'additionalProperties': {'type': 'integer'}}",
                  TEXTS("{'':1,'a':1,'abc':1,'r':1,'b':2,'ab':null,'é/':1}", "{'r':1,'\\u00e8':1}",
                        "{'r':1,'\\u00E9\\/\\ud83e\\udd99':null}", "{'r':1,'é/\\ud83e\\udd98':1}"),
                  TEXTS("{}", "{'r':null}", "{'r':1,'r':1}", "{'r':1,'c':null}", "{'r':1,'ab':1}",
                        "{'r':1,'\\u0061b':1}", "{'r':1,'a\\u0062':1}", "{'r':1,'é\\/🦙':1}",
                        "{'r':1,'\\u00e9/\\uD83E\\uDD99':1}", "{'r':1,'ab':null,'ab':1}"));
    expect_schema("{'properties': {}}", TEXTS("{}", "{'a':[1]}"), TEXTS("[]"));
    expect_schema("{'required': ['a']}", TEXTS("{'b':1,'a':2}"), TEXTS("{'b':1}"));
    expect_schema("{'properties': {}, 'additionalProperties': false}", TEXTS("{}"),
                  TEXTS("{'a':1}"));
}

Test(grammar, a_literal_may_be_spelt_as_a_model_would)
{
    expect_schema(
        "{'enum': [{'a': 1, 'b': [2, 'é']}, {'b': 3}, 0.00001, 2.0, 1e30, 7]}",
        TEXTS("{'b': [ 2, '\\u00e9' ], 'a': 1}", "{'a':1,'b':[2,'é']}", "{'b':3}", "1e-5", "1e-05",
              "0.00001", "2", "2.0", "1e+30", "1.0e30", "7"),
        TEXTS("{'a':1}", "{'b':3,'a':1}", "{'a':1,'a':1,'b':[2,'é']}", "1e-6", "2.1", "1"));
}

Test(grammar, a_character_beyond_the_first_plane_may_be_escaped_as_a_pair)
{
    expect_schema("{'minLength': 1, 'maxLength': 1}", TEXTS("'\\ud83e\\udd99'"),
                  TEXTS("'\\ud83e'", "'\\udd99'", "'\\ud83e\\u0041'", "'\\ud83e\\udd99a'"));
    expect_schema("{'pattern': '^[^a-z]é$'}", TEXTS("'\\ud83e\\udd99\\u00E9'", "'\\u0041é'"),
                  TEXTS("'\\u0061é'", "'A\\u00e8'"));
}

Test(grammar, items_are_counted_after_those_that_lead)
{
    expect_schema(
        "{'prefixItems': [{'const': 0}], 'items': {'const': 1}, 'minItems': 7, 'maxItems': 8}",
        TEXTS("[0,1,1,1,1,1,1]", "[0,1,1,1,1,1,1,1]"),
        TEXTS("[0,1,1,1,1,1]", "[0,1,1,1,1,1,1,1,1]", "[1,1,1,1,1,1,1]"));
}

Test(grammar, long_repeats_are_counted)
{
    expect_schema(
        "{'pattern': '^(a{2,6}b?){5,7}c{6,}$'}",
        TEXTS("'aaaaaaaaaacccccc'", "'aabaabaabaabaabaabaaaaaabcccccccccccc'"),
        TEXTS("'aaaaaaaaacccccc'", "'aaaaaaaaaaccccc'", "'aabaabaabaabaabaabaaaaaaacccccc'"));
    expect_schema("{'pattern': '^(abcde|f)+g$', 'minLength': 4, 'maxLength': 7}",
                  TEXTS("'fffg'", "'fabcdeg'", "'ffffffg'"),
                  TEXTS("'ffg'", "'ffabcdeg'", "'fffffffg'"));
}

Test(grammar, formats_take_their_longer_and_rarer_forms)
{
    expect_schema("{'format': 'email'}",
                  TEXTS("'a.b.c.d.e+tag@xn--bcher-kva.eu.mail.example.museum'",
                        "'department-of-unusually-long-mailbox-names@example.com'"),
                  TEXTS("'a..b@example.com'", "'a@-b.com'"));
    expect_schema("{'format': 'hostname'}",
                  TEXTS("'ec2-203-0-113-25-with-a-long-label.a.b.c.d.example'"), TEXTS("'a-.b'"));
    expect_schema("{'format': 'duration'}", TEXTS("'PT86400S'"), TEXTS("'PT1D'"));
    expect_schema("{'format': 'time'}", TEXTS("'08:30:06.123456789Z'"), TEXTS("'24:00:00Z'"));
    expect_schema("{'format': 'ipv6'}",
                  TEXTS("'::ffff:192.0.2.1'", "'1:2:3::5:6:7:8'", "'::'", "'1:2:3:4:5:6:7::'"),
                  TEXTS("'1:2:3:4::5:6:7:8'", "'1::2::3'", "'1:2:3:4:5:6::1.2.3.4'"));
}

Test(grammar, a_schema_may_refer_to_itself)
{
    expect_schema("{'$ref': '#/$defs/a~1b', '$defs': {'a/b': {'anyOf': [{'type': 'integer'},"
                  " {'type': 'array', 'items': {'$ref': '#'}, 'minItems': 1, 'maxItems': 2}]}}}",
                  TEXTS("1", "[[[[[[12]]]]],[3,4]]"),
                  TEXTS("[]", "[1,2,3]", "[[1]", "[1]]", "1.5"));
}

Test(grammar, lengths_count_characters)
{
    expect_schema("{'minLength': 2, 'maxLength': 3}", TEXTS("'aa'", "'你好🦙'", "'\\n\\u0041'"),
                  TEXTS("'你'", "'aaaa'", "'\\n'"));
}

Test(grammar, a_pattern_is_searched_for_unless_anchored)
{
    expect_schema("{'pattern': 'a[0-9]+'}", TEXTS("'a1'", "'xa12y'"), TEXTS("'a'", "'1a'"));
    expect_schema("{'pattern': '^(ab|[^a-z]){2,3}$|^\\\\.$', 'maxLength': 5}",
                  TEXTS("'abab'", "'你\\'ab'", "'.'"), TEXTS("'ab'", "'ababab'", "'1234'", "'x'"));
    expect_schema("{'format': 'date'}", TEXTS("'2024-02-29'", "'2000-02-29'", "'1999-12-31'"),
                  TEXTS("'2023-02-29'", "'1900-02-29'", "'2024-04-31'", "'0000-01-01'"));
}

Test(grammar, every_integer_in_a_range_is_allowed_and_no_other)
{
    begin(HERMES, false);
    cr_assert(test_codec_prepare(
        &test_codec,
        (troupe_request){.json_schema = "{'type': 'integer', 'multipleOf': 3,"
                                        " 'exclusiveMinimum': -102, 'maximum': 120}"}));
    for (int number = -130; number <= 130; number++) {
        char text[16];
        snprintf(text, sizeof text, "%d", number);
        cr_expect_eq(is_allowed(text), number > -102 && number <= 120 && number % 3 == 0, "%s",
                     text);
    }
}

Test(grammar, decimals_keep_to_their_bounds)
{
    expect_schema("{'minimum': -0.5, 'exclusiveMaximum': 2.25}",
                  TEXTS("-0.5", "-0.499", "0", "2", "2.249999"),
                  TEXTS("-0.51", "2.25", "2.250", "3", "1e5", "1.", "-"));
    expect_schema("{'type': 'integer', 'minimum': 9007199254740993, 'maximum': 9007199254740993}",
                  TEXTS("9007199254740993"), TEXTS("9007199254740992"));
}

Test(grammar, a_bound_beyond_64_bits_lets_nothing_outside_it_through)
{
    const char *const schemas[] = {
        "{'type': 'integer', 'maximum': 18446744073709551615}",
        "{'type': 'number', 'maximum': 18446744073709551615}",
        "{'type': 'integer', 'not': {'minimum': 18446744073709551615}}",
        "{'type': 'number', 'not': {'exclusiveMinimum': 18446744073709551615}}",
    };
    for (size_t i = 0; i < COUNT_OF(schemas); i++)
        expect_schema(schemas[i], TEXTS("18446744073709549568"), TEXTS("18446744073709551616"));
    expect_schema("{'minimum': -9223372036854775808, 'maximum': 9223372036854775807}",
                  TEXTS("-9223372036854775808", "9223372036854775807"),
                  TEXTS("-9223372036854775809", "9223372036854775808"));
    expect_schema("{'maximum': -9223372036854775809}", TEXTS("-1e19"),
                  TEXTS("-9223372036854775808"));
    expect_schema("{'not': {'minimum': 9223372036854775808}, 'type': 'integer'}", TEXTS("1"),
                  TEXTS("9223372036854775808"));
}

Test(grammar, a_number_loses_no_digit_and_no_exponent)
{
    expect_schema("{'type': 'integer'}", TEXTS("9223372036854775807", "-18446744073709551616"),
                  TEXTS("1.5", "-0", "01"));
    expect_schema("{'minimum': -90, 'maximum': 90}",
                  TEXTS("37.774929512345678", "-90.000", "1e-7", "9.0E+01", "2.5e-300"),
                  TEXTS("90.00000000000001", "9.1e1", "1e2"));
    expect_schema("{'exclusiveMinimum': 0}", TEXTS("6.02214076e23", "0.000000001", "1e308"),
                  TEXTS("0", "0.0", "0e1", "1e-400", "2e308", "-1"));
}

Test(grammar, what_cannot_be_guaranteed_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{'oneOf': [{}, {}]}", "no text"},
        {"{'items': {'uniqueItems': true}}", "#/items/uniqueItems"},
        {"{'pattern': 'a(?=a)'}", "look-around"},
        {"{'pattern': '(a)\\\\1'}", "\\1"},
        {"{'pattern': 'a{2}{3}'}", "a repetition of nothing at \"{3}\""},
        {"{'pattern': '((a{999}){999}){999}'}", "repetition"},
        {"{'pattern': '(((a?){999}){999}){999}'}", "repetition"},
        {"{'required': ['a'], 'additionalProperties': false}", "no text"},
        {"{'pattern': '^a{9}', 'maxLength': 8}", "no text"},
        {"{'pattern': '[]{9}'}", "no text"},
        {"{'pattern': 'a\\u0000b'}", "NUL"},
        {"{'type': 'text'}", "#/type"},
        {"{'maxItems': 'few'}", "#/maxItems"},
        {"{'$ref': 'https://example.com/a'}", "names nothing"},
        {"{'$ref': '#'}", "leads to itself"},
        {"{'multipleOf': 0}", "multipleOf"},
        {"{'minimum': 2, 'maximum': 1}", "schema"},
        {"{'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "schema"},
        {"{'minItems': 1000000000}", "large"},
    };
    begin(HERMES, false);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_not(test_codec_prepare(&test_codec, (troupe_request){.json_schema = cases[i][0]}),
                      "%s", cases[i][0]);
        cr_expect(strstr(test_codec.error.message, cases[i][1]), "%s", test_codec.error.message);
        cr_expect_str_eq(test_codec.error.field, "json_schema");
    }
}

Test(grammar, a_grammar_that_was_dropped_is_followed_again_from_the_start)
{
    begin(HERMES, false);
    cache.max_bytes = 0;
    expect((troupe_request){.json_schema = "{'items': {'items': {'enum': [1, 12]}}}"},
           TEXTS("[[1, 12], []]"), TEXTS("[[1, 12], [2]]"));
}
