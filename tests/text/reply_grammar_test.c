/* What masks allow of a whole reply: reasoning, calls, and the text around them. JSON has ' for ".
 */
#include "tests/text/call_templates.h"
#include "tests/text/mask_checks.h"
#include "tests/text/schema_texts.h"

TestSuite(reply_grammar, .timeout = 120, .fini = finish);

Test(reply_grammar, a_choice_is_one_of_the_texts_exactly)
{
    begin(HERMES, false);
    expect((troupe_request){.one_of = TEXTS("a", "aaa", "是"), .one_of_count = 3},
           TEXTS("a", "aaa", "是"), TEXTS("", "aa", " a", "a是"));
}

Test(reply_grammar, reasoning_is_free_and_what_follows_is_not)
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

Test(reply_grammar, a_constrained_answer_comes_after_the_model_s_own_channels)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        troupe_request request = {.json_schema = "{'type': 'null'}"};
        begin(GEMMA_THINKS, has_markers);
        expect(request, TEXTS("null", "<|channel>thought\nSo.<channel|>null"),
               TEXTS("<|channel>So.<channel|>null"));
        begin(HAS_CHANNELS, has_markers);
        expect(request, TEXTS(FINAL "null", ANALYSIS("So.") FINAL "null"),
               TEXTS("null", ANALYSIS("So.") "null", FINAL "x"));
    }
}

#define F "{'name': 'f', 'arguments': {'x': 1}}"
#define G "{'name': 'g', 'arguments': {}}"
#define CALL(json) "<tool_call>\n" json "\n</tool_call>"

Test(reply_grammar, a_forced_call_is_in_the_models_own_format)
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

Test(reply_grammar, a_strict_tool_binds_only_once_it_is_called)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        begin(HERMES, has_markers);
        expect((troupe_request){.tools_json = "[{'name': 'f', 'strict': true, 'parameters':"
                                              " {'properties': {'x': {'const': 1}}}}]"},
               TEXTS("Hi <tool", "Hi " CALL(F), CALL(F) " and " CALL(F) "Done"),
               TEXTS("Hi <tool_call>", CALL(F) " and " CALL(G),
                     CALL("{'name': 'f', 'arguments': {'x': 2}}"), CALL(G)));
    }
}

Test(reply_grammar, a_tool_without_parameters_takes_any_arguments_unless_it_is_strict)
{
    begin(HERMES, false);
    const char *const *with_argument = TEXTS(CALL("{'name': 'g', 'arguments': {'x': 1}}"));
    expect((troupe_request){.tools_json = TOOLS, .tool_name = "g"}, with_argument,
           TEXTS(CALL("{'name': 'g', 'arguments': []}")));
    expect((troupe_request){.tools_json = "[{'name': 'g', 'strict': true}]"}, TEXTS(CALL(G)),
           with_argument);
}

#define BAD_F "{'name': 'f', 'arguments': {'x': 'one'}}"

Test(reply_grammar, a_call_that_opens_under_auto_stays_well_formed)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        troupe_request request = {.tools_json = TOOLS};
        begin(HERMES, has_markers);
        expect(request, TEXTS("", "Hi", "{", "<<tool_<tool" CALL(F) "Done", CALL(F) "\n" CALL(G)),
               TEXTS("<tool_call>", "<<tool_call>x", CALL(BAD_F), "<tool_call>\n" F,
                     CALL("{'name': 'h', 'arguments': {}}"),
                     CALL("{'name': 'g', 'arguments': {'a': '\\x'}}")));
        begin(MISTRAL, has_markers);
        expect(request,
               TEXTS("[1]", "So [TOOL_CALLS][" F ", " G "] then",
                     "[TOOL_CALLS][{'name': 'g', 'arguments': {}, 'id': 'a1B2c3D4e'}]"),
               TEXTS("[TOOL_CALLS]x", "[TOOL_CALLS][" F));
    }
}

Test(reply_grammar, without_a_marker_only_a_tools_name_opens_a_call)
{
    begin(LLAMA, false);
    expect((troupe_request){.tools_json = TOOLS},
           TEXTS("{'answer': 3}", "{'name': 'fg', oh", "{'name': 'f", "So {'name': 'f', oh",
                 " {'name': 'f', 'parameters': {'x': 1}}"),
           TEXTS("{'name': 'f'}", "\n\n\n {'name':'f', 'parameters': {}}"));
}

Test(reply_grammar, without_a_marker_a_strict_tool_cannot_be_named_after_its_arguments)
{
    begin(LLAMA, false);
    expect((troupe_request){.tools_json = "[{'name': 'f', 'strict': true}, {'name': 'g'}]"},
           TEXTS("{'answer': 'f', 'name': 'fg'}", "{'parameters': {}, 'name': 'g'}",
                 "So {'a': 1, 'name': 'f'}", "{'name': 'f', 'parameters': {}}",
                 "{'type': 'function', 'name': 'f', 'parameters': {}}"),
           TEXTS("{'parameters': {'x': 1}, 'name' :  'f'}",
                 "{'type': 'function', 'name': 'f', 'parameters': {'x': 1}}"));
}

/* The mask after the tokens, where a number below 256 is that byte's token. */
static const uint32_t *mask_after(const int32_t *tokens, uint32_t count)
{
    static uint32_t mask[MASK_WORDS];
    struct error error;
    struct mask_query query = {test_codec.grammar, tokens, count, 1, &end_token, .mask = mask};
    cr_assert_eq(mask_cache_fill(&cache, &query, UINT64_MAX, &error), MASK_MADE, "%s",
                 error.message);
    return mask;
}

static int32_t token_of(const char *text)
{
    return tokenizer_find(codec_tokenizer(test_codec.codec), text, strlen(text));
}

Test(reply_grammar, free_text_allows_every_token)
{
    const char *const templates[] = {HERMES, THINKS, OPENS_THINKING, GEMMA_THINKS, MISTRAL, LLAMA};
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        begin(templates[i], true);
        cr_assert(test_codec_prepare(&test_codec, (troupe_request){.tools_json = TOOLS}));
        int32_t count = (int32_t)cache.trie.token_count;
        const int32_t tokens[] = {' ',
                                  token_of("<think>"),
                                  0xFF,
                                  0xC0,
                                  0,
                                  '<',
                                  't',
                                  token_of("<|end|>"),
                                  token_of("</think>"),
                                  '{',
                                  end_token};
        for (uint32_t length = 0; length <= COUNT_OF(tokens); length++) {
            const uint32_t *mask = mask_after(tokens, length);
            for (int32_t token = 0; token < count; token++)
                cr_assert(mask_has(mask, token), "template %zu: %d after %u", i, token, length);
        }
    }
}

Test(reply_grammar, a_marker_in_pieces_opens_a_call_even_around_a_control_token)
{
    begin(HERMES, true);
    cr_assert(test_codec_prepare(&test_codec, (troupe_request){.tools_json = TOOLS}));
    const int32_t tokens[] = {'<', 't', 'o', 'o', 'l', token_of("<|end|>"),
                              '_', 'c', 'a', 'l', 'l', '>'};
    const uint32_t *mask = mask_after(tokens, COUNT_OF(tokens));
    cr_expect(mask_has(mask, '{'));
    cr_expect_not(mask_has(mask, 'x') || mask_has(mask, end_token) ||
                  mask_has(mask, token_of("<|end|>")));
}

Test(reply_grammar, reasoning_may_draft_any_call_but_end_only_with_a_sound_one)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        begin(THINKS, has_markers);
        expect((troupe_request){.tools_json = TOOLS},
               TEXTS("<think>So", "\n<think><tool_call> maybe</think>No", "<think>So " CALL(F),
                     "<think>" CALL(BAD_F) "</think>" CALL(F)),
               TEXTS("<think>So " CALL(BAD_F), "<think></think>" CALL(BAD_F),
                     "No <think><tool_call> maybe</think>"));
        expect((troupe_request){.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_REQUIRED},
               TEXTS("\n<think></think>\n" CALL(F) "\n", "<think>So " CALL(F)),
               TEXTS("<think>So", "<think>So</think>", "<think>So " CALL(BAD_F)));
    }
}

Test(reply_grammar, a_caller_that_parses_calls_itself_gets_a_mask_only_if_it_asks_for_one)
{
    begin(HERMES, false);
    troupe_request request = {.tools_json = TOOLS, .keep_markup = true};
    cr_assert(test_codec_prepare(&test_codec, request));
    cr_expect_null(test_codec.grammar);
    request.allowed_tools = TEXTS("g");
    request.allowed_tool_count = 1;
    expect(request, TEXTS("Hi", CALL(G)), TEXTS(CALL(F)));
    expect((troupe_request){.tools_json = "[{'name': 'g', 'strict': true}]", .keep_markup = true},
           TEXTS("Hi", CALL(G)), TEXTS(CALL(F)));
}

Test(reply_grammar, a_string_may_hold_raw_line_ends_only_where_the_parser_escapes_them)
{
    begin(HERMES, false);
    const char *const *raw = TEXTS(CALL("{'name': 'g', 'arguments': {'a': 'one\r\n\ttwo'}}"));
    expect((troupe_request){.tools_json = TOOLS, .json_schema = "{'type': 'string'}"}, raw,
           TEXTS("'one\ntwo'"));
    expect((troupe_request){.tools_json = TOOLS, .tool_name = "g", .keep_markup = true},
           TEXTS(CALL(G)), raw);
}

Test(reply_grammar, whitespace_at_the_start_does_not_force_reasoning)
{
    begin(THINKS, true);
    expect((troupe_request){.json_schema = "{'type': 'null'}"},
           TEXTS("\n null", "\n <think></think>null"), TEXTS("\n \n<think></think>null"));
    expect((troupe_request){.regex = "a"}, TEXTS("<think></think>a"), TEXTS("\n<think></think>a"));
}

Test(reply_grammar, only_allowed_tools_may_be_called)
{
    begin(HERMES, false);
    troupe_request request = {
        .tools_json = TOOLS, .allowed_tools = TEXTS("g"), .allowed_tool_count = 1};
    expect(request, TEXTS("Hi", CALL(G)), TEXTS(CALL(F)));
    request.tool_choice = TROUPE_TOOLS_REQUIRED;
    expect(request, TEXTS(CALL(G) CALL(G)), TEXTS("Hi", CALL(F)));

    request.tool_name = "f";
    cr_expect_not(test_codec_prepare(&test_codec, request));
    cr_expect_str_eq(test_codec.error.field, "tool_name");
    request.allowed_tools = TEXTS("h");
    cr_expect_not(test_codec_prepare(&test_codec, request));
    cr_expect_str_eq(test_codec.error.field, "allowed_tools");
    cr_expect_str_eq(test_codec.error.message, "no tool is named \"h\"");
}

Test(reply_grammar, a_single_call_is_the_last_thing_in_a_reply)
{
    begin(HERMES, false);
    expect((troupe_request){.tools_json = TOOLS, .single_tool_call = true},
           TEXTS("Hi", "Hi " CALL(F)), TEXTS(CALL(F) CALL(F), CALL(F) "Done"));
}

Test(reply_grammar, with_a_schema_and_tools_the_answer_is_json_or_calls)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        begin(THINKS, has_markers);
        expect((troupe_request){.tools_json = TOOLS, .json_schema = "{'type': 'null'}"},
               TEXTS("null", CALL(F) CALL(G), "<think>So</think>\n\n" CALL(F)),
               TEXTS("Hi", "Hi " CALL(F), CALL(F) "null", "null" CALL(F), CALL(BAD_F)));
    }
}

#define TOOL(is_strict, parameters)                                                  \
    "[{'function': {'name': 'f'}}, {'function': {'name': 'g', 'strict': " #is_strict \
    ", 'parameters': " parameters "}}]"
#define UNENFORCEABLE "{'properties': {'x': {'pattern': '(a)\\\\1'}}}"
#define UNSATISFIABLE "{'required': ['x'], 'properties': {'x': {'enum': []}}}"

Test(reply_grammar, only_a_strict_tool_can_fail_a_request)
{
    begin(HERMES, false);
    const char *const strict[] = {TOOL(true, UNENFORCEABLE), TOOL(true, UNSATISFIABLE),
                                  TOOL(true, "3")};
    for (size_t i = 0; i < COUNT_OF(strict); i++) {
        cr_assert_not(test_codec_prepare(&test_codec, (troupe_request){.tools_json = strict[i]}));
        cr_expect_str_eq(test_codec.error.field, "tools_json");
        cr_expect(strncmp(test_codec.error.message, "tools[1]: ", 10) == 0, "%s",
                  test_codec.error.message);
    }
    const char *const others[] = {TOOL(false, UNENFORCEABLE), TOOL(false, UNSATISFIABLE),
                                  TOOL(false, "3")};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        expect((troupe_request){.tools_json = others[i], .tool_name = "g"},
               TEXTS(CALL("{'name': 'g', 'arguments': {'x': 'aa'}}")),
               TEXTS(CALL("{'name': 'g', 'arguments': 3}")));
}

/* Requires a call, with no prompt. */
static bool long_tools_prepare(const char *tools)
{
    troupe_request request = {.tools_json = tools, .tool_choice = TROUPE_TOOLS_REQUIRED};
    struct test_codec *s = &test_codec;
    cr_assert(reply_style_make(&s->style, s->codec, &request, NULL, &s->arena, &s->error));
    s->grammar = reply_grammar_make(&s->style, &request, GRAMMAR_MAX_EDGES, &s->arena, &s->error);
    return s->grammar;
}

Test(reply_grammar, very_many_tools_keep_their_names_and_the_strict_ones_their_schemas)
{
    begin(HERMES, false);
    const char *tools = text_repeated(
        &test_codec, "[", "{'name': 't@', 'parameters': {'properties': {'x@': {'const': @}}}},",
        30000, "{'name': 'f', 'strict': true, 'parameters': {'properties': {'x': {'const': 1}}}}]");
    cr_assert(long_tools_prepare(tools), "%s", test_codec.error.message);
    cr_expect(is_allowed(CALL("{'name': 't29999', 'arguments': {'x29999': 29999}}") CALL(F)));
    cr_expect_not(is_allowed(CALL("{'name': 't30000', 'arguments': {}}")));
    cr_expect_not(is_allowed(CALL("{'name': 'f', 'arguments': {'x': 2}}")));
}

#define TAGGED(call) "<call>\n" call "\n</call>"

/* Tool g's argument x can start in too many ways. Its argument y has values that no other has. */
static void ambiguous_tools_prepare(const char *template, bool is_strict)
{
    begin(template, false);
    const char *head =
        text_repeated(&test_codec, "[{'name': 'g', 'strict': ", is_strict ? "true" : "false", 1,
                      ", 'parameters': {'properties': {'n': {'type': 'null'}, 'y': {'const': "
                      "{'a:b': ['\\u0000'], 'c d': 1e40}}, 'x': {'anyOf': [{'const': 1}");
    const char *tools = text_repeated(
        &test_codec, head, ", {'type': 'string', 'pattern': '^((a?){44}){45}@$'}", 5,
        "]}}}}, {'name': 'f', 'strict': true, 'parameters': {'properties': {'x': {'const': 1}}}}]");
    cr_assert(long_tools_prepare(tools), "%s", test_codec.error.message);
}

#define G_WITH(arguments) CALL("{'name': 'g', 'arguments': {" arguments "}}")
#define E40 "10000000000000000303786028427003666890752" /* 1e40, as a double */

Test(reply_grammar, a_schema_that_proves_too_ambiguous_gives_way_unless_it_is_strict)
{
    ambiguous_tools_prepare(HERMES, false);
    cr_expect(is_allowed(G_WITH("'y': {'a:b': ['\\u0000'], 'c d': " E40 "}, 'x': 'a3'") CALL(F)));
    cr_expect_not(is_allowed(G_WITH("'x': 'a3',")));
    cr_expect_not(is_allowed(G_WITH("'x': 'a3'") CALL("{'name': 'f', 'arguments': {'x': 2}}")));
    cr_expect_not(is_allowed(G_WITH("'n': 1")), "another reply has been relaxed");
    cache.max_bytes = 0;
    cr_expect(is_allowed(G_WITH("'x': 'a3'")));
    ambiguous_tools_prepare(TAGS_ON_LINES, false);
    cr_expect(is_allowed(TAGGED("<f=g><p=x>\na3</p></f>")));

    ambiguous_tools_prepare(HERMES, true);
    struct mask_query query =
        query_after(&test_codec, test_codec.grammar, "<tool_call>{'name':'g','arguments':{'x':");
    cr_assert_eq(mask_cache_fill(&cache, &query, UINT64_MAX, &test_codec.error), MASK_FAILED);
    cr_expect(strstr(test_codec.error.message, "too many ways"), "%s", test_codec.error.message);
}

Test(reply_grammar, at_the_greatest_depth_a_tool_that_is_not_strict_can_always_go_on)
{
    begin(HERMES, false);
    cr_assert(long_tools_prepare(
        text_quoted(&test_codec,
                    "[{'name': 'g', 'parameters': {'type': 'object', 'additionalProperties': false,"
                    " 'properties': {'': {'$ref': '#'}}}}]")));
    struct mask_query query = query_after(
        &test_codec, test_codec.grammar,
        text_repeated(&test_codec, "<tool_call>{'name':'g','arguments':", "{'':", 999, " "));
    mask_fill(&query);
    cr_expect(query_allows(&query, '1') && !query_allows(&query, '{'));
}

Test(reply_grammar, arguments_in_tags_come_once_each_in_any_order)
{
    begin(TAGS_ON_LINES, false);
    expect((troupe_request){.tools_json =
                                TOOL(false, "{'required': ['a', 'b'], 'properties':"
                                            " {'a': {'type': 'string'}, 'b': {'const': true}}}")},
           TEXTS(TAGGED("<f=g>\n<p=b>\nTrue\n</p>\n<p=a>\n<b>'x'</b>\n</p>\n</f>"),
                 TAGGED("<f=g><p=a>\nx</p><p=b>true</p></f>")),
           TEXTS(TAGGED("<f=g>\n<p=b>\ntrue\n</p>\n</f>"),
                 TAGGED("<f=g><p=a>\nx</p>y</p><p=b>true</p></f>"),
                 TAGGED("<f=g><p=a>\nx</p><p=b>true</p><p=a>\nx</p></f>")));
}

Test(reply_grammar, what_tags_cannot_enforce_is_refused_only_for_a_strict_tool)
{
    begin(TAGS_ON_LINES, false);
#define RELATED "{'properties': {'a': {}, 'b': {}}, 'minProperties': 1}"
#define UNWRITABLE "{'required': ['a>b'], 'properties': {'a>b': {}}}"
    const char *const cases[][3] = {
        {TOOL(true, RELATED), TOOL(false, RELATED), "tools[1]: at \"#\": "},
        {TOOL(true, UNWRITABLE), TOOL(false, UNWRITABLE), "tools[1]: at \"#/properties\": "},
        {TOOL(true, UNENFORCEABLE), TOOL(false, UNENFORCEABLE), "at \"#/properties/x/pattern\": "},
        {TOOL(true, UNSATISFIABLE), TOOL(false, UNSATISFIABLE), "tools[1]: "},
        {TOOL(true, "{'$ref': 'far'}"), TOOL(false, "{'$ref': 'far'}"), "\"far\" names nothing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_not(test_codec_prepare(&test_codec, (troupe_request){.tools_json = cases[i][0]}));
        cr_expect(strstr(test_codec.error.message, cases[i][2]), "%s", test_codec.error.message);
        expect((troupe_request){.tools_json = cases[i][1], .tool_name = "g"},
               TEXTS(TAGGED("<f=g>\n<p=x>\naa\n</p>\n</f>")), TEXTS(TAGGED("<f=g>aa</f>")));
    }
}

Test(reply_grammar, a_regex_matches_the_whole_answer)
{
    begin(THINKS, true);
    expect((troupe_request){.regex = "(ab)*"}, TEXTS("", "abab", "<think>x</think>\nab"),
           TEXTS("a", "abx", " ab"));
}

Test(reply_grammar, an_unlisted_argument_in_tags_comes_after_the_required_ones)
{
    begin(TAGS_ON_LINES, false);
    expect(
        (troupe_request){.tools_json =
                             TOOL(true, "{'required': ['a'], 'properties': {'a': {'const': 1}}}")},
        TEXTS(TAGGED("<f=g><p=a>1</p><p=ab>2</p></f>")),
        TEXTS(TAGGED("<f=g><p=ab>2</p><p=a>1</p></f>"), TAGGED("<f=g><p=a>1</p><p=a>2</p></f>")));
}

Test(reply_grammar, a_strict_tool_is_refused_if_an_argument_s_name_would_be_read_as_markup)
{
    const char *const tools[] = {
        TOOL(true, "{'required': ['<a']}"),
        TOOL(true, "{'required': ['}a']}"),
        TOOL(true, "{'required': [')a']}"),
        TOOL(true, "{'required': [',a']}"),
    };
    for (size_t i = 0; i < 2 * COUNT_OF(tools); i++) {
        begin(i % 2 ? OWN_QUOTES : PYTHON_LINES, false);
        cr_expect(!test_codec_prepare(&test_codec, (troupe_request){.tools_json = tools[i / 2]}));
        cr_expect(strstr(test_codec.error.message, "cannot write the name"), "case %zu", i);
    }
}

Test(reply_grammar, a_nested_key_has_quotes_if_it_could_not_be_read_without_them)
{
    begin(OWN_QUOTES, false);
    expect((troupe_request){.tools_json = TOOL(
                                true, "{'properties': {'a': {'required': ['dc:id', 'b c']}}}")},
           TEXTS("<call>call:g{a:{<q>dc:id<q>:1,b c:2}}</call>",
                 "<call>call:g{a:{b c:2,'dc:id':1}}</call>"),
           TEXTS("<call>call:g{a:{dc:id:1,b c:2}}</call>"));
    expect((troupe_request){.tools_json = TOOL(true, "{'properties': {'a': {'type': 'object'}}}")},
           TEXTS("<call>call:g{a:{src/a.c:1,New York:2,<q>dc:id<q>:3,'{':4}}</call>"),
           TEXTS("<call>call:g{a:{dc:id:1}}</call>", "<call>call:g{a:{b :1}}</call>"));
}

Test(reply_grammar, a_tool_with_very_many_arguments_takes_any_unless_it_is_strict)
{
    begin(OWN_QUOTES, false);
    const char *const starts[] = {"[{'name': 'f', 'parameters': {'properties': {",
                                  "[{'name': 'f', 'strict': true, 'parameters': {'properties': {"};
    for (int is_strict = 0; is_strict < 2; is_strict++) {
        bool is_made = long_tools_prepare(text_repeated(
            &test_codec, starts[is_strict], "'@': {'type': 'null'},", 5000, "'x': {}}}}]"));
        cr_assert_eq(is_made, !is_strict);
        cr_expect(is_strict ? strstr(test_codec.error.message, "at most 4096") != NULL
                            : is_allowed("<call>call:f{7:1,x:1}</call>"));
    }
}

#define CHANNEL_CALLS                                                                      \
    "{{ '<|channel|>final' if false }}" CALLS_AS(                                          \
        "{% if loop.first %} to=functions.{{ c.function.name }}<|channel|>commentary json" \
        "<|message|>{{ c.function.arguments | tojson }}{% endif %}")

Test(reply_grammar, a_recipient_opens_a_call_only_in_a_header)
{
    for (int has_markers = 0; has_markers < 2; has_markers++) {
        begin(CHANNEL_CALLS, has_markers);
        const char *const *bad =
            TEXTS(" to=functions.h<|message|>{}", "<|channel|>a<b to=functions.f<|message|>{}",
                  ANALYSIS("So.") "<|channel|>commentary to=functions.f<|message|>{}");
        expect(
            (troupe_request){.tools_json = TOOLS},
            TEXTS(ANALYSIS("Use to=functions.h?") FINAL "No to=functions.h",
                  ANALYSIS(
                      "So.") "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
                             "<|channel|>commentary to=functions.g <|constrain|>json<|message|>{}"),
            bad);
        expect(
            (troupe_request){.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_REQUIRED},
            TEXTS(ANALYSIS(
                      "So.") "<|channel|>commentary to=functions.g <|constrain|>json<|message|>{}",
                  ANALYSIS("So.") " to=functions.f<|channel|>commentary json<|message|>{'x': 1}"),
            bad);
    }
}
