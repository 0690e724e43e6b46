/* A reply is parted the same way wherever its text is cut. Texts have ' for ". */
#include "runtime/integer.h"
#include "tests/text/dialects.h"
#include "text/reply_reader.h"

static struct speaker speaker;

static void finish(void)
{
    speaker_close(&speaker);
}

TestSuite(reply_reader, .timeout = 60, .fini = finish);

static void begin(const char *template, troupe_request request)
{
    speaker_open(&speaker, template, false);
    cr_assert(speaker_ask(&speaker, request), "%s", speaker.error.message);
}

/* As reasoning|content|name arguments|name arguments... */
static struct sample_text parted(const char *text, size_t piece_size)
{
    struct buffer reasoning = {.allocator = &allocator_system};
    struct buffer content = reasoning;
    struct buffer calls = reasoning;
    struct reply_parts parts = {&reasoning, &content, &calls};
    struct reply_reader reader = reply_reader_new(&speaker.style, 7, &allocator_system);
    bool is_over = false;
    for (size_t at = 0, size = strlen(text); at < size && !is_over; at += piece_size) {
        buffer_append(&reader.held, text + at, MIN(piece_size, size - at));
        is_over = reply_reader_advance(&reader, at + piece_size >= size, parts);
    }
    struct sample_text all = {0};
    FILE *out = fmemopen(all.text, sizeof all.text, "w");
    fprintf(out, "%s|%s", reasoning.size ? reasoning.bytes : "", content.size ? content.bytes : "");
    const char *last_id = "";
    for (size_t at = 0; at < calls.size;) {
        const char *id = calls.bytes + at;
        const char *name = id + strlen(id) + 1;
        const char *arguments = name + strlen(name) + 1;
        cr_expect(strlen(id) == 9 && strcmp(id, last_id) != 0, "the id %s", id);
        fprintf(out, "|%s %s", name, arguments);
        last_id = id;
        at = (size_t)(arguments - calls.bytes) + strlen(arguments) + 1;
    }
    fclose(out);
    buffer_free(&reader.held);
    buffer_free(&reasoning);
    buffer_free(&content);
    buffer_free(&calls);
    return all;
}

static void expect(const char *text, const char *expected)
{
    for (size_t size = 1; size <= strlen(text); size++) {
        struct sample_text actual = parted(sample_quoted(text).text, size);
        cr_assert_str_eq(actual.text, sample_quoted(expected).text, "%s, %zu at a time, gave %s",
                         text, size, actual.text);
    }
}

static void expect_content(const char *text)
{
    struct sample_text expected;
    snprintf(expected.text, sizeof expected.text, "|%s", text);
    expect(text, expected.text);
}

Test(reply_reader, hermes_calls_may_follow_text_and_each_other)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect("<tool_call>\n{'name': 'f', 'arguments': {'x': 1}}\n</tool_call>", "||f {'x': 1}");
    expect("Let me see.\n<tool_call>{'name': 'f', 'arguments': {'x': 1}}</tool_call>\n"
           "<tool_call>{'arguments': {}, 'name': 'g'}</tool_call>",
           "|Let me see.|f {'x': 1}|g {}");
    expect("<tool_call>{'name': 'g'}", "||g {}");
}

Test(reply_reader, arguments_are_passed_on_as_written)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect(
        "<tool_call>{'name': 'f', 'arguments': {'x': 123456789012345678901234567890, 'y': 1.10}}",
        "||f {'x': 123456789012345678901234567890, 'y': 1.10}");
    expect("<tool_call>{'name': 'f', 'arguments': {'s': '</tool_call> } \\' 你好'}}</tool_call>",
           "||f {'s': '</tool_call> } \\' 你好'}");
    expect("<tool_call>{'name': 'f', 'arguments': '{\\'x\\': 1}'}</tool_call>", "||f {'x': 1}");
}

Test(reply_reader, what_is_no_whole_call_stays_content)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect_content("  a < b, and <tool is not <tool_cal");
    expect_content("Use <tool_call> tags</tool_call> like so. ");
    expect_content("Cut: <tool_call>\n{'name': 'f', 'argum");
    expect_content("<tool_call>{'x': 1}</tool_call>");
    expect_content("<tool_call>{'name': 'f', 'arguments': 3}</tool_call>");
    expect_content("<tool_call>{'name': 'f',}</tool_call>");
}

Test(reply_reader, without_tools_a_call_is_text)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_NONE});
    expect_content("<tool_call>{'name': 'g'}</tool_call>");
}

Test(reply_reader, a_single_call_ends_the_reply)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .single_tool_call = true});
    expect("<tool_call>{'name': 'g'}</tool_call><tool_call>{'name': 'f'}</tool_call>", "||g {}");
}

Test(reply_reader, mistral_calls_come_in_a_list)
{
    begin(MISTRAL, (troupe_request){.tools_json = TOOLS});
    expect("[TOOL_CALLS] [{'name': 'f', 'arguments': {'x': [1, {}]}}, {'name': 'g'}]",
           "||f {'x': [1, {}]}|g {}");
    expect_content("[TOOL_CALLS][{'name': 'g'}, 3]");
    expect_content("[1] is a list");
}

Test(reply_reader, a_llama_call_is_an_object_that_names_a_tool)
{
    begin(LLAMA, (troupe_request){.tools_json = TOOLS});
    expect(" {'name': 'f', 'parameters': {'x': 2}}", "||f {'x': 2}");
    expect_content("{'name': 'Ada', 'age': 36}");
    expect_content("Say {'name': 'f', 'parameters': {}}");
}

Test(reply_reader, reasoning_is_a_block_at_the_start)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    expect("<think>\nOne.\n\nTwo </thin.\n</think>\n\nDone. ", "One.\n\nTwo </thin.|Done. ");
    expect("<think>Maybe <tool_call>{'name': 'f'}</think><tool_call>{'name': 'g'}</tool_call>",
           "Maybe <tool_call>{'name': 'f'}||g {}");
    expect("<think>Cut sh", "Cut sh|");
    expect_content("No <think>block</think> here");
    expect_content("<thin");
}

Test(reply_reader, the_template_may_have_opened_the_block)
{
    begin(OPENS_THINKING, (troupe_request){0});
    expect("Well.\n</think>\n\nYes.", "Well.|Yes.");
    expect("Never closed", "Never closed|");
}
