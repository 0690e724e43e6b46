/* Which texts a schema's rule matches, byte by byte, for each kind of target. JSON has ' for " and
 * ` for '. tests/server checks many more schemas against the jsonschema library. */
#include "text/grammar/schema/schema.h"

#include <criterion/criterion.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "tests/support/test_allocator.h"
#include "text/grammar/automaton.h"
#include "text/grammar/pattern/regex.h"

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define STANDARD "'$schema': 'https://json-schema.org/draft/2020-12/schema', "
#define DRAFT_4 "'$schema': 'http://json-schema.org/draft-04/schema#', "
#define QUOTE "<q>"

static struct arena arena = {.allocator = &allocator_system};
static struct error error;
/* What the next schemas are compiled with. */
static struct schema_target target;
static struct json_dialect dialect;

static void finish(void)
{
    arena_free(&arena);
}

TestSuite(schema, .timeout = 120, .fini = finish);

static const char *requoted(const char *text)
{
    char *copy = arena_copy(&arena, text, strlen(text));
    for (char *at = copy; *at; at++)
        *at = *at == '\'' ? '"' : *at == '`' ? '\'' : *at;
    return copy;
}

static json_t *parsed(const char *schema)
{
    json_t *root = json_loads(requoted(schema), JSON_DECODE_ANY, NULL);
    cr_assert(root, "%s", schema);
    return root;
}

static uint32_t text_rule(struct grammar_builder *builder, const char *text)
{
    uint32_t rule = builder_node(builder);
    builder_skip(builder, builder_then_text(builder, rule, text ? text : "?"), GRAMMAR_END);
    return rule;
}

static const struct grammar *compile_into(const json_t *root, struct arena *into)
{
    struct grammar_builder builder = builder_empty(into->allocator, GRAMMAR_MAX_EDGES);
    dialect.quote_rule = text_rule(&builder, dialect.quote);
    target.raw_end_rule = text_rule(&builder, target.raw_end);
    target.root = root;
    struct json_rules rules = json_rules_make_dialect(&builder, dialect);
    uint32_t rule;
    const struct grammar *grammar = schema_compile_target(&rules, target, &rule, &error)
                                        ? builder_finish(&builder, rule, into, &error)
                                        : NULL;
    builder_free(&builder);
    return grammar;
}

static const struct grammar *compile(const char *schema)
{
    json_t *root = parsed(schema);
    const struct grammar *grammar = compile_into(root, &arena);
    json_decref(root);
    return grammar;
}

/* A text that ends in "..." need only be the start of a match. */
static bool matches(const struct grammar *grammar, const char *quoted)
{
    const char *text = requoted(quoted);
    size_t size = strlen(text);
    bool is_prefix = size >= 3 && strcmp(text + size - 3, "...") == 0;
    struct automaton automaton;
    uint32_t state;
    automaton_init(&automaton, grammar, 1, &allocator_system);
    bool is_moved = automaton_start(&automaton, &state, &error);
    for (size_t i = 0; is_moved && i < size - (is_prefix ? 3 : 0); i++)
        is_moved = automaton_move(&automaton, &state, (uint8_t)text[i], &error);
    cr_assert(is_moved, "%s", error.message);
    bool is_match = is_prefix ? state != STATE_DEAD : automaton_accepts(&automaton, state);
    automaton_free(&automaton);
    return is_match;
}

static void texts_check(const char *name, const struct grammar *grammar, const char *const *good,
                        const char *const *bad)
{
    cr_assert(grammar, "%s: %s", name, error.message);
    for (; *good; good++)
        cr_expect(matches(grammar, *good), "%s forbids %s", name, *good);
    for (; *bad; bad++)
        cr_expect_not(matches(grammar, *bad), "%s allows %s", name, *bad);
}

static void expect(const char *schema, const char *const *good, const char *const *bad)
{
    texts_check(schema, compile(schema), good, bad);
}

Test(schema, unknown_keywords_and_formats_are_annotations)
{
    expect("{'id': 'a', 'type': 'string', 'format': 'int32', 'example': 1, 'maxLength': null}",
           TEXTS("'x'"), TEXTS("1"));
}

Test(schema, keywords_combine_with_references_and_branches)
{
    expect("{'$ref': '#/$defs/n', 'maximum': 12, 'allOf': [{'multipleOf': 2}, {'multipleOf': 3}],"
           " '$defs': {'n': {'type': 'integer', 'minimum': 1}}}",
           TEXTS("6", "12"), TEXTS("0", "4", "9", "18"));
    expect("{" DRAFT_4
           "'$ref': '#/definitions/n', 'maximum': 1, 'definitions': {'n': {'minimum': 1,"
           " 'exclusiveMinimum': true}}}",
           TEXTS("2"), TEXTS("1"));
    expect("{'type': 'string', 'minLength': 2, 'enum': ['a', 'ab', 'bb', 7], 'pattern': '^a'}",
           TEXTS("'ab'"), TEXTS("'a'", "'bb'", "7"));
}

Test(schema, references_follow_ids_and_anchors)
{
    expect(
        "{'$id': 'http://a.test/x/root', 'prefixItems': [{'$ref': '../y/one'}, {'$ref': '#two'}],"
        " '$defs': {'a': {'$id': '/y/one', '$ref': '#/$defs/b', '$defs': {'b': {'const': 1}}},"
        " 'b': {'$anchor': 'two', 'const': 2}}}",
        TEXTS("[1,2]"), TEXTS("[2,2]", "[1,1]"));
}

Test(schema, one_of_leaves_out_what_two_branches_match)
{
    expect("{'oneOf': [{'type': 'integer'}, {'type': 'number'}]}", TEXTS("0.5", "-1.250"),
           TEXTS("1", "1.0", "1e2"));
    expect("{'properties': {'r': {}, 'w': {}, 'h': {}},"
           " 'oneOf': [{'required': ['r']}, {'required': ['w', 'h']}]}",
           TEXTS("{'r':1}", "{'r':1,'w':1}", "{'h':1,'w':1}"),
           TEXTS("{}", "{'w':1}", "{'r':1,'w':1,..."));
    expect(
        "{'oneOf': [{'items': {'type': 'string'}}, {'items': {'type': 'null'}}], 'type': 'array'}",
        TEXTS("['a']", "[null,null]"), TEXTS("[]", "['a',null]"));
    expect("{'oneOf': [{'properties': {'k': {'const': 'cat'}}}, {'properties': {'k': {'const': "
           "'dog'}}}], 'discriminator': {'propertyName': 'k'}}",
           TEXTS("{'k':'cat'}", "{'k':'dog'}"), TEXTS("{}", "{'k':'cow'}"));
}

Test(schema, many_branches_need_their_tag)
{
#define BRANCH(tag) \
    "{'properties': {'k': {'const': " #tag "}, '" #tag "': {}}, 'required': ['" #tag "']}"
    expect("{'oneOf': [" BRANCH(1) "," BRANCH(2) "]}", TEXTS("{'1':0}", "{'2':0,'k':2}"),
           TEXTS("{'1':0,'2':0}"));
    expect("{'oneOf': [" BRANCH(1) "," BRANCH(2) "," BRANCH(3) "," BRANCH(4) "," BRANCH(5) "]}",
           TEXTS("{'5':0,'k':5}"), TEXTS("{'1':0}", "{'5':0,'k':4}"));
}

Test(schema, a_condition_picks_one_of_two_schemas)
{
    expect("{'type': 'integer', 'if': {'minimum': 10}, 'then': {'multipleOf': 5},"
           " 'else': {'not': {'enum': [0, 7]}}}",
           TEXTS("-1", "6", "9", "15"), TEXTS("0", "7", "11"));
    expect("{'type': 'string', 'not': {'anyOf': [{'const': 'ab'}, {'pattern': 'z'}]}}",
           TEXTS("''", "'a'", "'abc'"), TEXTS("'ab'", "'a\\u0062'", "'az...", "'\\u007a..."));
}

Test(schema, unlisted_members_need_a_standard_schema_and_follow_the_required_ones)
{
#define LISTED "'properties': {'a': {}, 'b': {'items': {}}}, 'required': ['a']}"
    expect("{" LISTED, TEXTS("{'b':[],'a':1}"), TEXTS("{'a':1,'c...", "{'a':1,'b':2}"));
    expect("{" STANDARD LISTED, TEXTS("{'a':1,'c':1,'b':2}"), TEXTS("{'c...", "2"));
}

Test(schema, a_name_s_patterns_decide_its_value)
{
    expect("{'properties': {'xa': {'minimum': 1}}, 'additionalProperties': {'type': 'null'},"
           " 'patternProperties': {'^x': {'type': 'integer'}, 'y$': {'maximum': 5}},"
           " 'propertyNames': {'maxLength': 2}}",
           TEXTS("{'xa':9,'xy':5,'xb':9,'y':0.5,'q':null}"),
           TEXTS("{'xa':1.5}", "{'xa':0}", "{'xy':6}", "{'q':1}", "{'abc...", "{'xa':1,'xa'..."));
    expect("{'propertyNames': {'enum': ['a', 'b']}, 'additionalProperties': {'type': 'null'}}",
           TEXTS("{'b':null,'a':null}"), TEXTS("{'c...", "{'a':null,'b':null,..."));
    expect("{'allOf': [{'properties': {'a': {}}}], 'unevaluatedProperties': {'type': 'null'}}",
           TEXTS("{'a':1,'b':null}"), TEXTS("{'b':1}"));
}

Test(schema, a_repeated_name_never_counts_twice)
{
    expect("{'type': 'object', 'minProperties': 2}",
           TEXTS("{'name':1,'age':1}", "{'key1':1,'key2':1}", "{'a':1,'a':1,'b':1}",
                 "{'名':1,'年':1}"),
           TEXTS("{'a':1}", "{'a':1,'a':1}", "{'a':1,'\\u0061':1}"));
    expect("{'type': 'object', 'minProperties': 2, 'maxProperties': 3}",
           TEXTS("{'a':1,'b':1,'aa':1}"), TEXTS("{'a':1,'a'...", "{'a':1,'b':1,'c':1,..."));
    expect("{'properties': {'a': {}, 'b': {}, 'c': {}}, 'required': ['c'], 'maxProperties': 2}",
           TEXTS("{'a':1,'c':1}"), TEXTS("{'a':1,'b...", "{'c':1,'a':1,..."));
}

Test(schema, a_member_brings_in_its_dependencies)
{
    expect("{'properties': {'a': {}, 'b': {}, 'c': {}, 'd': {}, 'e': false}, 'dependencies':"
           " {'a': ['b'], 'b': ['a'], 'c': {'required': ['a']}, 'd': ['e']}}",
           TEXTS("{}", "{'b':1,'a':1}", "{'c':1,'a':1,'b':1}"),
           TEXTS("{'a':1}", "{'c':1}", "{'c':1,'a':1}", "{'d..."));
}

Test(schema, arrays_take_older_tuples_contains_and_unique_literals)
{
    expect("{'items': [{'const': 1}], 'additionalItems': {'const': 2}}", TEXTS("[1,2,2]"),
           TEXTS("[2]", "[1,1]"));
    expect("{'contains': {'const': 1}, 'maxItems': 2}", TEXTS("[1]", "[0,1]", "[1,0]"),
           TEXTS("[]", "[0]", "[0,0..."));
    expect("{'items': {'enum': ['a', 1, 1.0, null]}, 'uniqueItems': true, 'minItems': 2}",
           TEXTS("[1,'a']", "[null,'a',1]"), TEXTS("[1]", "[1,1...", "[1,'a',null,..."));
}

Test(schema, nullable_adds_null_unless_an_enum_leaves_it_out)
{
    expect("{'items': {'$ref': '#/$defs/s', 'nullable': true}, '$defs': {'s': {'type': 'string'}}}",
           TEXTS("['a',null]"), TEXTS("[1]"));
    expect("{'enum': ['a'], 'nullable': true}", TEXTS("'a'"), TEXTS("null"));
}

Test(schema, a_format_combines_with_a_pattern_and_a_length)
{
    expect(
        "{'format': 'uri', 'pattern': '^(?!.*\\\\.\\\\.)https?:', 'minLength': 1, 'maxLength': 30}",
        TEXTS("'https://a.b:80/c%20?d=/#e'", "'http://[::1]/'"),
        TEXTS("'ftp://a'", "'http://a b'", "'http://a/%zz'", "'http://a/../b'",
              "'http://a.example/abcdefghijklmn'"));
    expect("{'format': 'uri-reference'}", TEXTS("''", "'../a:b'", "'urn:a:b'", "'#a'"),
           TEXTS("'1:a'", "'a\\\\b'"));
    expect("{'format': 'uri-template'}", TEXTS("'/a/{b}{?c,d*}'"), TEXTS("'/a/{b'"));
    expect("{'format': 'json-pointer'}", TEXTS("''", "'/a~1b/'"), TEXTS("'a'", "'/~2'"));
}

Test(schema, a_refusal_gives_the_place)
{
    static const char *const cases[][2] = {
        {"{'properties': {'a/b~': {'anyOf': [{}, {'type': 'text'}]}}}",
         "at \"#/properties/a~1b~0/anyOf/1/type\": a type must"},
        {"{'$ref': '#/$defs/a', '$defs': {'a': {'pattern': '\\\\b'}}}", "at \"#/$defs/a/pattern\""},
        {"{'properties': {'a': 'string'}}", "at \"#/properties/a\": a schema must"},
        {"{'oneOf': [{'multipleOf': 2}, {'type': 'integer'}]}", "at \"#/oneOf/0/multipleOf\""},
        {"{'items': {'pattern': '(((a?){999}){999}){999}'}}", "at \"#/items\": it is too large"},
        {"{'enum': [1.8446744073709552e19]}", "at \"#/enum\": an integer does not fit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_null(compile(cases[i][0]), "%s", cases[i][0]);
        cr_expect(strstr(error.message, cases[i][1]), "%s", error.message);
    }
}

Test(schema, a_lenient_rule_enforces_what_it_can_and_forbids_nothing_valid)
{
    target = (struct schema_target){.mode = SCHEMA_LENIENT, .kinds = KIND_OBJECT};
    expect("{'properties': {'a': {'type': 'text'}, 'b': {'items': {'type': 'integer'},"
           " 'uniqueItems': true}, 'c': {'$ref': 'far'}}, 'required': ['a', 'b']}",
           TEXTS("{'z':1,'b':[1,1],'c':1,'a':1}", "{'a':1,'b':2}"),
           TEXTS("{'a':1}", "{'a':1,'b':['x']}", "[]"));
    expect("{'properties': {'a': {'type': 'string', 'pattern': '(((a?){999}){999}){999}b'}}}",
           TEXTS("{'a':'x'}"), TEXTS("{'a':1}"));
    expect("{'required': ['a'], 'additionalProperties': false}", TEXTS("{'b':1}"), TEXTS("1"));
    expect("{'type': 'string'}", TEXTS("{}"), TEXTS("''"));
}

#define STRING_LIKE(pattern) "{'properties': {'a': {'type': 'string', 'pattern': '" pattern "'}}}"

Test(schema, a_lenient_rule_leaves_out_a_pattern_that_could_match_in_too_many_ways)
{
    target = (struct schema_target){.mode = SCHEMA_LENIENT, .kinds = KIND_OBJECT};
    expect(STRING_LIKE("^((a?){150}){150}$"), TEXTS("{'a':'aa'}", "{'a':'b'}"), TEXTS("{'a':1}"));
    expect(STRING_LIKE("^(.{5,200}){100,200}$"), TEXTS("{'a':'b'}"), TEXTS("{'a':1}"));
    expect(STRING_LIKE("^(((a?)){64}){64}$"), TEXTS("{'a':'b'}"), TEXTS("{'a':1}"));
    expect(STRING_LIKE("^((a?){44}){45}$"), TEXTS("{'a':'aaa'}"), TEXTS("{'a':'b'}"));
    expect(STRING_LIKE("a{50000}"), TEXTS("{'a':'b'}"), TEXTS("{'a':1}"));
    expect(STRING_LIKE("^b(aa){1,50000}$"), TEXTS("{'a':'baa'}"), TEXTS("{'a':'ba'}"));
    expect(STRING_LIKE("^(a{1,63}-){1,20}$"), TEXTS("{'a':'a-aa-'}"), TEXTS("{'a':'a'}"));
    target.mode = SCHEMA_EXACT;
    expect(STRING_LIKE("^(.{5,200}){100,200}$"), TEXTS("{}"), TEXTS("{'a':'b'}"));
}

#define ARGUMENTS                                                                                 \
    "{'allOf': [{'$ref': '#/$defs/o'}], 'required': ['n'], '$defs': {'s': {'enum': ['a\\'', 1]}," \
    " 'o': {'properties': {'e': {'$ref': '#/$defs/s'}, 'n': {'minimum': 2}, 's': {'maxLength': "  \
    "4}}}}}"

Test(schema, a_property_is_compiled_against_the_root)
{
    target = (struct schema_target){.property = "e"};
    expect(ARGUMENTS, TEXTS("'a\\''", "1"), TEXTS("2"));
    target.raw_end = "</p>";
    expect(ARGUMENTS, TEXTS("a'</p>"), TEXTS("1</p>", "a'"));
    target.property = "s";
    expect(ARGUMENTS, TEXTS("</p>", "\\\n</</p>"), TEXTS("</p></p>", "abcde..."));
    target.raw_end = "aa";
    expect(ARGUMENTS, TEXTS("abaa"), TEXTS("baaa"));
}

Test(schema, properties_are_listed_with_their_kinds)
{
    json_t *root = parsed(ARGUMENTS);
    struct schema_properties p;
    cr_assert(schema_properties_list(root, &arena, &p));
    cr_assert(p.count == 3 && p.is_complete && p.other_kinds == KIND_ANY);
    cr_expect(strcmp(p.list[0].name, "e") == 0 && p.list[0].kinds == (KIND_STRING | KIND_INTEGER));
    cr_expect(!p.list[0].is_required && p.list[1].is_required && p.list[1].kinds == KIND_NUMBER);
    json_decref(root);
    root = parsed("{'anyOf': [{'required': ['a', 'b']}, {'required': ['b']}]}");
    cr_assert(schema_properties_list(root, &arena, &p));
    cr_expect(p.count == 2 && !p.is_complete && !p.list[0].is_required && p.list[1].is_required);
    json_decref(root);
}

Test(schema, a_dialect_applies_at_every_depth)
{
    const char *schema = "{'properties': {'a': {'enum': ['`x', true]}, 'b': {}},"
                         " 'required': ['a', 'b'], 'additionalProperties': true}";
    dialect = (struct json_dialect){.has_python_constants = true, .has_single_quotes = true};
    expect(schema, TEXTS("{`a`:`\\`x`,'b':{`k`:[None,`'`]}}", "{'a':True,`b`:false}"),
           TEXTS("{'a':False...", "{'a':``...", "{'a':true,'b':1,`a`..."));
    dialect = (struct json_dialect){.quote = QUOTE};
    expect(schema, TEXTS("{b:{k-1:[" QUOTE "'\\\n" QUOTE "]},ab:1,a:" QUOTE "`x" QUOTE "}"),
           TEXTS("{'...", "{a:true,b:'...", "{a:true,a:...", "{b:" QUOTE QUOTE QUOTE "..."));
    expect("{'const': {'a:b': 1, 'c': 2}}", TEXTS("{'a:b':1,c:2}", "{c:2," QUOTE "a:b" QUOTE ":1}"),
           TEXTS("{'a:b':1,'...", "{'a:b':1,<..."));
}

static void regex_expect(const char *regex, const char *const *good, const char *const *bad)
{
    struct grammar_builder builder = builder_empty(&allocator_system, GRAMMAR_MAX_EDGES);
    uint32_t start = builder_node(&builder);
    cr_assert(regex_add(&builder, start, regex, &error), "%s", error.message);
    texts_check(regex, builder_finish(&builder, start, &arena, &error), good, bad);
    builder_free(&builder);
}

Test(schema, a_regex_matches_the_whole_text_with_no_escapes)
{
    regex_expect("\\w+@\\w+\\.com\\n|\"\\\\|", TEXTS("a@b.com\n", "'\\", ""),
                 TEXTS(" a@b.com\n", "a@b.com\\n", "a@b.com\nx"));
    regex_expect("\\p{Lu}\\PL{2}\\U0001F999\\ud83e\\udd99", TEXTS("É12🦙🦙"),
                 TEXTS("é12🦙🦙", "A1é..."));
    regex_expect("(?is)é.[^b]", TEXTS("É\nc"), TEXTS("é\nB"));
}

Test(schema, a_class_may_start_with_its_closing_bracket)
{
    regex_expect("\\[[^]]+\\]", TEXTS("[ab]"), TEXTS("[a]]", "[]"));
    regex_expect("[]a][][]", TEXTS("][", "a]"), TEXTS("[]"));
    regex_expect("[^]*[a]|[]", TEXTS("]\na"), TEXTS("]", ""));
}

Test(schema, a_lack_of_memory_is_reported_and_never_changes_the_grammar)
{
    json_t *root = parsed(
        "{" STANDARD "'$id': 'a', 'oneOf': [{'required': ['a']}, {'$ref': '#/$defs/b'}], '$defs':"
        " {'b': {'properties': {'a': {'not': {'enum': ['x', 1]}}}}}, 'dependencies': {'a': ['b']},"
        " 'patternProperties': {'^(?!c)b': {'items': {'enum': [1, 'a'], 'pattern': 'a'},"
        " 'uniqueItems': true}}, 'propertyNames': {'maxLength': 3}, 'minProperties': 1}");
    for (target.mode = SCHEMA_EXACT; target.mode <= SCHEMA_LENIENT; target.mode++) {
        struct test_allocator failing;
        for (size_t at = 1; at == 1 || test_allocator_has_failed(&failing); at++) {
            test_allocator_init(&failing, at);
            struct arena into = {.allocator = &failing.allocator};
            const struct grammar *grammar = compile_into(root, &into);
            if (!grammar != test_allocator_has_failed(&failing) ||
                (!grammar && error.status != TROUPE_NO_MEMORY))
                cr_assert_fail("allocation %zu: %s", at, error.message);
            arena_free(&into);
            cr_assert_eq(failing.live, 0);
        }
    }
    json_decref(root);
}
