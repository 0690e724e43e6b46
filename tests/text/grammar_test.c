/* What masks allow, token by token. JSON has ' for ". tests/server checks many more outputs against
 * the jsonschema library. */
#include "runtime/integer.h"
#include "tests/text/dialects.h"
#include "text/grammar/mask_cache.h"

enum {
    MASK_WORDS = 16,
};

static struct speaker speaker;
static struct mask_cache cache;
static int32_t end_token;

static void finish(void)
{
    mask_cache_free(&cache);
    speaker_close(&speaker);
}

TestSuite(grammar, .timeout = 120, .fini = finish);

static void begin(const char *template, bool has_markers)
{
    finish();
    speaker_open(&speaker, template, has_markers);
    const struct tokenizer *tokenizer = codec_tokenizer(speaker.codec);
    cache = (struct mask_cache){
        .arena.allocator = &allocator_system,
        .trie = {tokenizer, codec_dialect(speaker.codec),
                 .token_count = codec_token_count(speaker.codec)},
        .most_bytes = 1 << 24,
    };
    end_token = tokenizer_find(tokenizer, "</s>", strlen("</s>"));
}

static bool mask_has(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

/* A walk of the trie must give what trying each token in turn gives. */
static void mask_check(const struct mask_order *order)
{
    struct error error;
    struct automaton *automaton = automaton_new(order->grammar, &allocator_system);
    uint32_t state;
    size_t size;
    cr_assert(automaton_start(automaton, &state, &error));
    for (uint32_t i = 0; i < order->output_count; i++) {
        const uint8_t *bytes = trie_spelling(&cache.trie, order->output[i], &size);
        cr_assert(automaton_feed(automaton, &state, bytes, size, &error));
    }
    for (int32_t token = 0; token < (int32_t)cache.trie.token_count; token++) {
        const uint8_t *bytes = trie_spelling(&cache.trie, token, &size);
        uint32_t next = bytes ? state : STATE_DEAD;
        automaton_feed(automaton, &next, bytes, bytes ? size : 0, &error);
        if (token != end_token && mask_has(order->mask, token) != (next != STATE_DEAD))
            cr_assert_fail("token %d, after %u others", token, order->output_count);
    }
    automaton_free(automaton);
}

static bool is_allowed(const char *quoted)
{
    struct sample_text text = sample_quoted(quoted);
    struct buffer tokens = {.allocator = &allocator_system};
    struct error error;
    troupe_request request = {.prompt = text.text, .prompt_size = strlen(text.text)};
    cr_assert(!*quoted || codec_encode(speaker.codec, &request, SIZE_MAX, &tokens, NULL, &error));
    buffer_append(&tokens, &end_token, sizeof end_token);
    struct mask_order order = {speaker.grammar, (const int32_t *)tokens.bytes,
                               .end_tokens = &end_token, .end_token_count = 1,
                               .mask = (uint32_t[MASK_WORDS]){0}};
    bool is_open = true;
    for (; is_open && order.output_count < tokens.size / sizeof(int32_t); order.output_count++) {
        cr_assert_eq(mask_cache_fill(&cache, &order, true, &error), MASK_MADE, "%s", error.message);
        mask_check(&order);
        is_open = mask_has(order.mask, order.output[order.output_count]);
    }
    buffer_free(&tokens);
    return is_open;
}

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void expect(troupe_request request, const char *const *good, const char *const *bad)
{
    const char *name = request.json_schema ? request.json_schema : "the request";
    cr_assert(speaker_ask(&speaker, request), "%s: %s", name, speaker.error.message);
    for (; *good; good++)
        cr_expect(is_allowed(*good), "%s forbids %s", name, *good);
    for (; *bad; bad++)
        cr_expect_not(is_allowed(*bad), "%s allows %s", name, *bad);
}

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

Test(grammar, members_come_in_order_and_only_required_ones_must)
{
    expect_schema("{'properties': {'a': {'type': 'null'}, '名': {'type': 'boolean'},"
                  " 'c': {'const': 1, 'enum': [1, 2]}}, 'required': ['名']}",
                  TEXTS("{'名':true}", "{'a':null, '名':false, 'c':1}", "{'名': true,'c': 1}"),
                  TEXTS("{}", "{'a':null}", "{,'名':true}", "{'名':true,}", "{'名':true,'c':2}",
                        "{'名':true,'d':1}"));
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
    cr_assert(speaker_ask(
        &speaker, (troupe_request){.json_schema = "{'type': 'integer', 'multipleOf': 3,"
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

Test(grammar, a_choice_is_one_of_the_texts_exactly)
{
    begin(HERMES, false);
    expect((troupe_request){.one_of = TEXTS("a", "aaa", "是"), .one_of_count = 3},
           TEXTS("a", "aaa", "是"), TEXTS("", "aa", " a", "a是"));
}

Test(grammar, reasoning_is_free_and_what_follows_is_not)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        troupe_request request = {.json_schema = "{'type': 'null'}"};
        begin(THINKS, has_markers);
        expect(request, TEXTS("null", "<think>Any < </thin {</think>\n\nnull"),
               TEXTS("<think>null", "<think></think>x</think>null", "x</think>null"));
        begin(OPENS_THINKING, has_markers);
        expect(request, TEXTS("So.</think>null"), TEXTS("null", "</think>"));
    }
}

#define F "{'name': 'f', 'arguments': {'x': 1}}"
#define G "{'name': 'g', 'arguments': {}}"
#define CALL(json) "<tool_call>\n" json "\n</tool_call>"

Test(grammar, a_forced_call_is_in_the_models_own_format)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        troupe_request any = {.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_REQUIRED};
        begin(HERMES, has_markers);
        expect(any, TEXTS(CALL(F), CALL(G) "\n" CALL(F)),
               TEXTS("", "Hi", F, CALL("{'name': 'f', 'arguments': {}}"), CALL(F) "x"));
        expect((troupe_request){.tools_json = TOOLS, .tool_name = "g"}, TEXTS(CALL(G)),
               TEXTS(CALL(F), CALL(G) CALL(G)));
        begin(MISTRAL, has_markers);
        expect(any, TEXTS("[TOOL_CALLS][" F "]", "[TOOL_CALLS] [" F ", " G "]"),
               TEXTS("[TOOL_CALLS][]", "[" F "]"));
        begin(LLAMA, has_markers);
        expect(any, TEXTS("{'name': 'g', 'parameters': {}}"), TEXTS(G, "Hi"));
    }
}

Test(grammar, a_strict_tool_binds_only_once_it_is_called)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        begin(HERMES, has_markers);
        expect((troupe_request){.tools_json = "[{'name': 'f', 'strict': true, 'parameters':"
                                              " {'properties': {'x': {'const': 1}}}}]"},
               TEXTS("Hi <tool", "Hi " CALL(F)),
               TEXTS("Hi <tool_call>", CALL("{'name': 'f', 'arguments': {'x': 2}}"), CALL(G)));
    }
}

Test(grammar, what_cannot_be_guaranteed_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{'oneOf': [{}, {}]}", "\"oneOf\""},
        {"{'items': {'uniqueItems': true}}", "\"uniqueItems\""},
        {"{'anyOf': [{}], 'minimum': 1}", "\"minimum\" beside \"anyOf\""},
        {"{'allOf': [{}, {}]}", "\"allOf\""},
        {"{'format': 'iri'}", "\"iri\""},
        {"{'pattern': '(?=a)'}", "look-around"},
        {"{'pattern': '(a)\\\\1'}", "\\1"},
        {"{'pattern': '((a{999}){999}){999}'}", "repetition"},
        {"{'type': 'text'}", "\"text\" is not a type"},
        {"{'maxItems': 'few'}", "\"maxItems\""},
        {"{'$ref': 'https://example.com/a'}", "names nothing"},
        {"{'$ref': '#'}", "leads to itself"},
        {"{'multipleOf': 0}", "multipleOf"},
        {"{'minimum': 2, 'maximum': 1}", "schema"},
        {"{'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "schema"},
        {"{'minItems': 1000000000}", "large"},
    };
    begin(HERMES, false);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_not(speaker_ask(&speaker, (troupe_request){.json_schema = cases[i][0]}), "%s",
                      cases[i][0]);
        cr_expect(strstr(speaker.error.message, cases[i][1]), "%s", speaker.error.message);
        cr_expect_str_eq(speaker.error.field, "json_schema");
    }
}

Test(grammar, a_grammar_that_was_dropped_is_followed_again_from_the_start)
{
    begin(HERMES, false);
    cache.most_bytes = 0;
    expect((troupe_request){.json_schema = "{'items': {'items': {'enum': [1, 12]}}}"},
           TEXTS("[[1, 12], []]"), TEXTS("[[1, 12], [2]]"));
}
