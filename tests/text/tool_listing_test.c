/* Tools, calls and results reach the model even if the template knows none of them. JSON has ' for
 * ". */
#include "runtime/integer.h"
#include "tests/text/call_templates.h"
#include "tests/text/rendering.h"
#include "tests/text/reply_checks.h"

#define FUNCTION \
    "{'name': 'f', 'description': 'é </s>[TOOL_CALLS]', 'parameters': {'minimum': 0.1}}"
#define LISTING(example)                                                                          \
    "# Tools\n\nYou can call these tools. Each line describes one, and its 'parameters' are a "   \
    "JSON Schema for its arguments.\n\n" FUNCTION "\n\nIf you need no tool, answer as usual. To " \
    "call a tool, write its name and arguments in exactly this form, and then wait for the "      \
    "result:\n\n" example
#define EXAMPLE "{'name': 'TOOL_NAME', 'arguments': {'ARGUMENT_NAME': 'VALUE'}}"
#define TAGGED(object) "<tool_call>\n" object "\n</tool_call>"
#define CALL "{'function': {'name': 'f', 'arguments': '{}'}}"
#define WRITTEN_CALL TAGGED("{'name': 'f', 'arguments': {}}")
#define HISTORY                                                 \
    ASK ", {'role': 'assistant', 'tool_calls': [" CALL "," CALL \
        "]}," SAY("tool", "F") "," SAY("tool", "G")
#define RESULTS "<tool_response>\nF\n</tool_response>\n<tool_response>\nG\n</tool_response>"

static struct sample_text tools;

static void tools_give(void)
{
    tools = sample_quoted("[{'type': 'function', 'function': " FUNCTION "}]");
    asked.tools_json = tools.text;
}

TestSuite(tool_listing, .timeout = 60, .init = tools_give, .fini = finish);

/* The vocabulary has no marker. */
static void begin_plain(const char *template)
{
    finish();
    test_codec_open(&test_codec, template, false);
}

Test(tool_listing, tools_end_the_system_prompt)
{
    begin_plain(EACH(TURN));
    expect(ASK, "[system]" LISTING(TAGGED(EXAMPLE)) "[user]u");
    expect(SAY("developer", "d") "," ASK, "[system]d\n\n" LISTING(TAGGED(EXAMPLE)) "[user]u");
    asked.tool_choice = TROUPE_TOOLS_NONE;
    expect(ASK, "[user]u");
    asked = (troupe_request){.tools_json = "[]"};
    expect(ASK, "[user]u");
}

Test(tool_listing, a_template_with_two_roles_gets_a_whole_history)
{
    begin_plain(EACH("{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
                     "{{ raise_exception('no') }}{% endif %}" TURN));
    expect(SAY("system", "s") "," HISTORY "," SAY("user", "v"),
           "[user]s\n\n" LISTING(TAGGED(EXAMPLE)) "\n\nu[assistant]" WRITTEN_CALL "\n" WRITTEN_CALL
                                                  "[user]" RESULTS "\n\nv");
    asked.tools_json = NULL;
    expect(HISTORY, "[user]u[assistant]" WRITTEN_CALL "\n" WRITTEN_CALL "[user]" RESULTS);
}

Test(tool_listing, tools_are_never_dropped_silently)
{
    begin_plain("{{ messages[-1].content }}");
    expect_refusal(ASK, "does not show tools[0]");
    begin_plain(EACH(TURN));
    asked.keep_markup = true;
    expect_refusal(ASK, "Leave out keep_markup");
}

Test(tool_listing, the_template_neither_changes_nor_repeats_the_tools)
{
    begin_plain(EACH(TURN) "{{ messages[0].content | replace('TOOL', '') }}");
    expect(ASK, "[system]" LISTING(TAGGED(EXAMPLE)) "[user]u");
}

Test(tool_listing, only_the_example_spells_a_control_token)
{
    begin(EACH(TURN));
    expect(ASK, "[system]" LISTING("[TOOL_CALLS][" EXAMPLE "]") "[user]u");
    asked.messages = &(troupe_message){"user", "u"};
    asked.message_count = 1;
    struct buffer tokens = {.allocator = &allocator_system};
    cr_assert(codec_encode(test_codec.codec, &asked, SIZE_MAX, &tokens, NULL, &test_codec.error));
    size_t control_count = 0;
    for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++)
        control_count +=
            tokenizer_token(codec_tokenizer(test_codec.codec), ((const int32_t *)tokens.bytes)[i])
                ->is_control;
    cr_expect_eq(control_count, 1);
    buffer_free(&tokens);
}

#define HIDING_TOOLS(template) "{% set tools = none %}" template

Test(tool_listing, the_example_is_read_as_a_call)
{
    static const char *const templates[] = {
        HIDING_TOOLS(FENCED_JSON),
        HIDING_TOOLS(NAME_IN_ID),
        HIDING_TOOLS(TYPED_TAGS),
        HIDING_TOOLS(OWN_QUOTES),
        HIDING_TOOLS(PYTHON_BARE_LIST),
        EACH(TURN),
        "{# <|tool_call|> #}" EACH(TURN),
        "{# <|tool_calls_section_begin|> #}" EACH(TURN),
        "{# <|tool_call_start|> #}" EACH(TURN),
        "{# <｜tool▁calls▁begin｜> #}" EACH(TURN "{{ m.tool_calls }}"),
        "{# [TOOL_CALLS] #}" EACH(TURN),
    };
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        begin_plain(templates[i]);
        cr_assert(test_codec_prepare(&test_codec,
                                     (troupe_request){.tools_json = "[{'name': 'TOOL_NAME'}]"}));
        const char *example = test_codec.style.markup->call_example;
        cr_expect(strstr(rendered(ASK).text, example), "case %zu", i);
        const char *start = test_codec.style.markup->calls->start;
        cr_expect(!start || strstr(templates[i], start) || !strcmp(templates[i], EACH(TURN)));
        struct reply_parts parts =
            reply_parse(&test_codec.style, example, strlen(example), 1, false);
        cr_assert_eq(reply_parts_count(&parts), 2, "%s", example);
        cr_expect_str_eq(reply_parts_get(&parts, 0).text, "TOOL_NAME");
        cr_expect_str_eq(reply_parts_get(&parts, 1).text, "{\"ARGUMENT_NAME\": \"VALUE\"}");
        reply_parts_free(&parts);
    }
}
