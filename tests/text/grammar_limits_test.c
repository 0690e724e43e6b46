/* What a limit on a grammar's edges does to its compilation. */
#include "runtime/integer.h"
#include "tests/support/measured_allocator.h"
#include "tests/support/test_allocator.h"
#include "tests/text/schema_texts.h"

enum {
    FEW_EDGES = 1 << 14,
};

static struct test_codec test_codec;

static void begin(void)
{
    test_codec_open(&test_codec, HERMES, false);
}

static void finish(void)
{
    test_codec_close(&test_codec);
}

TestSuite(grammar_limits, .timeout = 120, .init = begin, .fini = finish);

static const struct grammar *compile(const char *schema, uint32_t max_edges, struct arena *arena)
{
    return reply_grammar_make(&(struct reply_style){.markup = codec_markup(test_codec.codec)},
                              &(troupe_request){.json_schema = text_quoted(&test_codec, schema)},
                              max_edges, arena, &test_codec.error);
}

static bool grammars_are_equal(const struct grammar *a, const struct grammar *b)
{
    return grammar_bytes(a) == grammar_bytes(b) && memcmp(a, b, grammar_bytes(a)) == 0;
}

static const char varied[] =
    "{'properties': {'body': {'maxLength': 65535}, 'é': {'pattern': '^(\\\\w{1,80} ?){1,40}$'},"
    " 'x': {'enum': [0.5, {'a': [1]}]}, 'y': {'exclusiveMinimum': 0, 'maximum': 2.5},"
    " 'z': {'items': {'multipleOf': 0.5, 'minimum': 0, 'maximum': 9}, 'maxItems': 99999},"
    " 'day': {'format': 'time', 'maxLength': 10}}, 'required': ['x'], 'additionalProperties': "
    "true}";

Test(grammar_limits, a_grammar_is_the_same_under_every_limit_that_allows_it)
{
    const struct grammar *whole = schema_grammar(&test_codec, varied);
    bool was_made = false;
    for (uint32_t most = 1; most <= FEW_EDGES; most += 1 + most / 32) {
        struct arena arena = {.allocator = &allocator_system};
        const struct grammar *grammar = compile(varied, most, &arena);
        if (grammar)
            cr_assert(grammars_are_equal(grammar, whole), "%u", most);
        else
            cr_assert(!was_made && test_codec.error.status == TROUPE_UNSUPPORTED, "%u: %s", most,
                      test_codec.error.message);
        was_made = grammar;
        arena_free(&arena);
    }
    cr_expect(was_made);
}

Test(grammar_limits, an_ordinary_schema_needs_few_edges)
{
    cr_expect(compile("{'properties': {'a': {'maxLength': 5000}, 'b': {'maxLength': 65535},"
                      " 'c': {'format': 'email', 'maxLength': 254}, 'd': {'format': 'date-time'}}}",
                      FEW_EDGES, &test_codec.arena));
}

/* The grammar is small, but each name is looked up in each branch. */
Test(grammar_limits, looking_up_a_property_counts_towards_the_limit)
{
    const char *branch = ", {'properties': {'@': {}}}";
    cr_expect(compile(text_repeated(&test_codec, "{'allOf': [{}", branch, 100, "]}"), FEW_EDGES,
                      &test_codec.arena));
    cr_expect_null(compile(text_repeated(&test_codec, "{'allOf': [{}", branch, 270, "]}"),
                           FEW_EDGES, &test_codec.arena));
}

/* Some formats of calls read a tool's schema again for each argument. */
Test(grammar_limits, checking_a_keyword_counts_towards_the_limit)
{
    const char *const schemas[] = {
        text_repeated(&test_codec, "{'type': 'null', 'dependencies': {'a': ['b'", ",'b'", 40000,
                      "]}}"),
        text_repeated(&test_codec, "{'type': 'null', 'required': ['", "0123456789", 300000, "']}"),
    };
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        cr_expect(compile(schemas[i], FEW_EDGES, &test_codec.arena), "%zu", i);
        cr_expect_null(compile(schemas[i], FEW_EDGES / 16, &test_codec.arena), "%zu", i);
    }
}

Test(grammar_limits, memory_is_in_proportion_to_the_limit)
{
    const char *const schemas[] = {
        "{'pattern': '(((a?){999}){999}){999}'}",
        "{'pattern': '^.{1,900}$', 'minLength': 800, 'maxLength': 801}",
        "{'pattern': 'a', 'minLength': 1000000, 'maxLength': 1000000}",
        "{'multipleOf': 4093}",
        text_repeated(&test_codec, "{'anyOf': [{}", ", {'pattern': '(@(a?){500}){0}'}", 2000, "]}"),
        text_repeated(&test_codec, "{'anyOf': [{}", ", {'maximum': 1@e300}", 2000, "]}"),
        text_repeated(&test_codec, "{'required': ['z'", ", '@'", 100000, "]}"),
        "{'not': {'pattern': '^[ab]*a[ab]{30}$'}}",
        "{'not': {'$ref': '#'}}",
        "{'allOf': [{'$ref': '#'}, {'$ref': '#'}]}",
        text_repeated(&test_codec, "{'allOf': [{}", ", {'anyOf': [{'minimum': @}, {}]}", 60, "]}"),
        text_repeated(&test_codec, "{'oneOf': [{}", ", {'required': ['a@', 'b@']}", 60, "]}"),
        text_repeated(&test_codec, "{'patternProperties': {'a': {}", ", 'b@': {}", 60, "}}"),
        text_repeated(&test_codec, "{'const': '", "é@", 100000, "'}"),
    };
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        struct measured_allocator measured;
        measured_allocator_init(&measured);
        struct arena arena = {.allocator = &measured.allocator};
        cr_expect_null(compile(schemas[i], FEW_EDGES, &arena), "%zu", i);
        cr_expect_eq(test_codec.error.status, TROUPE_UNSUPPORTED, "%zu: %s", i,
                     test_codec.error.message);
        cr_expect_lt(measured.peak_bytes, (size_t)FEW_EDGES * 256, "%zu: %zu", i,
                     measured.peak_bytes);
        arena_free(&arena);
    }
}

Test(grammar_limits, a_lack_of_memory_is_reported_and_never_changes_the_grammar)
{
    struct test_allocator failing;
    for (size_t at = 1; at == 1 || test_allocator_has_failed(&failing); at++) {
        test_allocator_init(&failing, at);
        struct arena arena = {.allocator = &failing.allocator};
        const struct grammar *grammar = compile(varied, FEW_EDGES, &arena);
        cr_assert_eq(!grammar, test_allocator_has_failed(&failing), "%zu", at);
        cr_assert(grammar || test_codec.error.status == TROUPE_NO_MEMORY, "%zu: %s", at,
                  test_codec.error.message);
        arena_free(&arena);
        cr_assert_eq(failing.live, 0);
    }
}
