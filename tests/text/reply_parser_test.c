/* A reply is split the same way wherever its text is cut. Texts have ' for ". */
#include "runtime/integer.h"
#include "tests/text/markups.h"
#include "text/reply/reply_parser.h"

#define STOPS(...) \
    (stops = (struct stops){{__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))})

static struct test_codec test_codec;
static struct stops {
    const char *list[4];
    size_t count;
} stops;

static void finish(void)
{
    test_codec_close(&test_codec);
}

TestSuite(reply_parser, .timeout = 60, .fini = finish);

static void begin(const char *template, troupe_request request)
{
    test_codec_open(&test_codec, template, false);
    cr_assert(test_codec_prepare(&test_codec, request), "%s", test_codec.error.message);
}

static void parts_print(FILE *out, const struct reply_parts *parts, troupe_part_kind kind)
{
    for (size_t i = 0, count = 0; i < reply_parts_count(parts); i++) {
        if (reply_parts_get(parts, i).kind == kind)
            fprintf(out, "%s%s", count++ ? "~" : "", reply_parts_get(parts, i).text);
    }
}

/* The result has the form reasoning|content|name arguments|name arguments..., with ~ between two
 * parts of the content. */
static struct sample_text parted(const char *text, size_t piece_size)
{
    struct reply_parts parts = reply_parts_empty(&allocator_system);
    struct reply_parser parser = reply_parser_new(&test_codec.style, 7, &allocator_system);
    struct stop_table table;
    cr_assert(stop_table_init(&table, stops.list, stops.count, &parser.arena));
    cr_assert(reply_parser_set_stops(&parser, table));
    bool is_over = false;
    for (size_t at = 0, size = strlen(text); at < size && !is_over; at += piece_size) {
        buffer_append(&parser.held, text + at, MIN(piece_size, size - at));
        is_over = reply_parser_advance(&parser, at + piece_size >= size, &parts);
    }
    struct sample_text all = {0};
    FILE *out = fmemopen(all.text, sizeof all.text, "w");
    parts_print(out, &parts, TROUPE_PART_REASONING);
    fputc('|', out);
    parts_print(out, &parts, TROUPE_PART_TEXT);
    const char *last_id = "";
    for (size_t i = 0; i < reply_parts_count(&parts); i++) {
        troupe_part part = reply_parts_get(&parts, i);
        if (part.kind == TROUPE_PART_ARGUMENTS)
            fputs(part.text, out);
        if (part.kind != TROUPE_PART_CALL)
            continue;
        const char *id = part.call_id;
        cr_expect(strlen(id) == 9 && strcmp(id, last_id) != 0, "the id %s", id);
        fprintf(out, "|%s ", part.text);
        last_id = id;
    }
    fclose(out);
    reply_parser_free(&parser);
    reply_parts_free(&parts);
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

Test(reply_parser, hermes_calls_may_follow_text_and_each_other)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect("<tool_call>\n{'name': 'f', 'arguments': {'x': 1}}\n</tool_call>", "||f {'x': 1}");
    expect("Let me see.\n<tool_call>{'name': 'f', 'arguments': {'x': 1}}</tool_call>\n"
           "<tool_call>{'arguments': {}, 'name': 'g'}</tool_call>",
           "|Let me see.|f {'x': 1}|g {}");
    expect("<tool_call>{'name': 'g'}", "||g {}");
}

Test(reply_parser, words_on_each_side_of_a_call_stay_apart)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect("A<tool_call>{'name': 'g'}</tool_call>\n\nB <tool_call>{'name': 'g'}</tool_call>C\n"
           "<tool_call>{'name': 'g'}</tool_call>\n",
           "|A~\nB~ C|g {}|g {}|g {}");
}

Test(reply_parser, arguments_are_passed_on_as_written)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect(
        "<tool_call>{'name': 'f', 'arguments': {'x': 123456789012345678901234567890, 'y': 1.10}}",
        "||f {'x': 123456789012345678901234567890, 'y': 1.10}");
    expect("<tool_call>{'name': 'f', 'arguments': {'s': '</tool_call> } \\' 你好'}}</tool_call>",
           "||f {'s': '</tool_call> } \\' 你好'}");
    expect("<tool_call>{'name': 'f', 'arguments': '{\\'x\\': 1}'}</tool_call>", "||f {'x': 1}");
}

Test(reply_parser, what_names_no_call_stays_content)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect_content("  a < b, and <tool is not <tool_cal");
    expect_content("Use <tool_call> tags like so. ");
    expect_content("<tool_call>{'x': 1}");
    expect_content("<tool_call>{'name': 3}");
}

Test(reply_parser, a_call_that_is_cut_short_leaves_no_markup_and_stays_open)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect("Cut: <tool_call>\n{'na", "|Cut:");
    expect("Cut: <tool_call>\n{'name': 'f', 'argum", "|Cut:|f ");
    expect("<tool_call>{'name': 'f', 'arguments': {'x': 'a', 'y': 12", "||f {'x': 'a', 'y': ");
    expect("<tool_call>{'name': 'g', 'arguments': {}}</tool_c", "||g {}");
}

Test(reply_parser, a_malformed_call_is_closed_and_its_rest_is_dropped)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS});
    expect("<tool_call>{'name': 'f', 'arguments': 3}</tool_call>", "||f {}");
    expect("<tool_call>{'name': 'f', 'arguments': {'x': [1,],},}</tool_call>", "||f {'x': [1]}");
    expect("<tool_call>{'name': 'f', 'arguments': {'x': [1 2]}}</tool_call>a", "|a|f {'x': [1 ]}");
    expect("<tool_call>{'name': 'f', 'arguments': {'x':</tool_call>a", "|a|f {'x':null}");
    expect("<tool_call>{'name': 'g'}}</tool_call>a", "|a|g {}");
    expect("<tool_call>{'name': 'g'} Done.", "|Done.|g {}");
    expect("<tool_call>{'name': 'f', 'arguments': {'x': 'a\nb \\d \\ud83d \\ud83d\\ude00'}}",
           "||f {'x': 'a\\nb \\\\d \\ufffd \\ud83d\\ude00'}");
}

Test(reply_parser, without_tools_a_call_is_text)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .tool_choice = TROUPE_TOOLS_NONE});
    expect_content("<tool_call>{'name': 'g'}</tool_call>");
}

Test(reply_parser, a_single_call_ends_the_reply)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .single_tool_call = true});
    expect("<tool_call>{'name': 'g'}</tool_call><tool_call>{'name': 'f'}</tool_call>", "||g {}");
}

Test(reply_parser, mistral_calls_come_in_a_list)
{
    begin(MISTRAL, (troupe_request){.tools_json = TOOLS});
    expect("[TOOL_CALLS] [{'name': 'f', 'arguments': {'x': [1, {}]}}, {'name': 'g'}]",
           "||f {'x': [1, {}]}|g {}");
    expect("[TOOL_CALLS][{'name': 'g'}, 3]", "||g {}");
    expect_content("[1] is a list");
}

Test(reply_parser, a_llama_call_is_an_object_that_names_a_tool)
{
    begin(LLAMA, (troupe_request){.tools_json = TOOLS});
    expect(" {'name': 'f', 'parameters': {'x': 2}}", "||f {'x': 2}");
    expect_content("{'name': 'Ada', 'age': 36}");
    expect_content("Say {'name': 'f', 'parameters': {}}");
}

Test(reply_parser, reasoning_is_a_block_at_the_start)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    expect("<think>\nOne.\n\nTwo </thin.\n</think>\n\nDone. ", "One.\n\nTwo </thin.|Done. ");
    expect("<think>Maybe <tool_call>{'name': 'f'}</think><tool_call>{'name': 'g'}</tool_call>",
           "Maybe <tool_call>{'name': 'f'}||g {}");
    expect("<think>Cut sh", "Cut sh|");
    expect_content("<thin");
}

Test(reply_parser, with_tools_a_stray_tag_is_dropped)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    expect("One </tool_call> two</tool_call> three.</think>", "|One two three.");
    expect("\n</tool_call>\n\nYes.\n</tool_call>", "|Yes.");
    expect("<tool_call>{'name': 'g'}</tool_call>\n</tool_call>\n", "||g {}");
    expect("<think>a</think>\n</think>\nYes.", "a|Yes.");
    expect_content("End with `</tool_call>` or `</think>`, not </tool> or </thin");
}

Test(reply_parser, with_tools_each_token_of_the_format_is_a_stray_tag)
{
    test_codec_open_with(
        &test_codec,
        CALLS_AS("[CALL]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"),
        "{'added_tokens': [{'content': '[ARGS]', 'special': true}]}");
    cr_assert(test_codec_prepare(&test_codec, (troupe_request){.tools_json = TOOLS}));
    expect("See [A] [ARGS]now.[CALL]g[ARGS]{}", "|See [A] now.|g {}");
}

Test(reply_parser, with_tools_a_later_block_is_reasoning)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    expect("<think>a</think>One.\n<think>\nb\n</think>\n\nTwo.", "a~b|One.~\nTwo.");
    expect("One<think>b</think> two<think>cut", "b~cut|One~ two");
    expect("<tool_call>{'name': 'g'}</tool_call><think>b</think><tool_call>{'name': 'f'}",
           "b||g {}|f {}");
    expect_content("The <think> and </think> tags");
    expect_content("Write `<think>...</think>`, as in <think>a</think>.");
    STOPS("Q:");
    expect("Q<think>Q:</think>: aQ:", "Q:|Q~: a");
}

Test(reply_parser, without_tools_markup_counts_only_before_the_content)
{
    begin(THINKS, (troupe_request){0});
    expect("<think>a</think>\n<think>b</think>\n</think>\nYes.", "ab|Yes.");
    expect("</think>\n\nYes.", "|Yes.");
    expect_content(" No <think>block</think> here");
    expect_content("</tool_call>");
}

Test(reply_parser, stray_markup_is_read_alike_wherever_the_text_is_cut)
{
    static const char *const pieces[] = {
        "<|channel>",
        "thought",
        "<channel|>",
        "</tool_call>",
        "<tool_call>{\"name\": \"g\"}",
        "a",
        " ",
        "\n",
        "`",
        "<",
    };
    for (unsigned seed = 0; seed < 4000; seed++) {
        if (seed % 2000 == 0) {
            finish();
            begin(GEMMA_THINKS, (troupe_request){.tools_json = seed ? TOOLS : NULL});
        }
        unsigned state = seed;
        char text[512];
        size_t size = 0;
        for (int i = 0; i < 12; i++)
            size += (size_t)sprintf(text + size, "%s", pieces[rand_r(&state) % COUNT_OF(pieces)]);
        cr_assert_str_eq(parted(text, 1 + seed % 5).text, parted(text, size).text, "%s", text);
    }
}

Test(reply_parser, markers_in_an_answer_with_a_form_are_text)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS, .json_schema = "{}"});
    expect("<think>a</think>'<think>b</think></tool_call>'", "a|'<think>b</think></tool_call>'");
}

Test(reply_parser, calls_that_end_an_unclosed_block_are_calls)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    expect(
        "<think>So:\n<tool_call>{'name': 'g'}</tool_call>\n<tool_call>{'name': 'f'}</tool_call>\n",
        "So:||g {}|f {}");
    expect("<think><tool_call>{'name': 'f'}</tool_call> No. <tool_call>{'name': 'g'}</tool_call>",
           "<tool_call>{'name': 'f'}</tool_call> No.||g {}");
    expect("<think><tool_call>{'name': 'h'}</tool_call>", "<tool_call>{'name': 'h'}</tool_call>|");
    expect("<think><tool_call>{'name': 'f', 'arguments': {'x': '</think>Yes.",
           "<tool_call>{'name': 'f', 'arguments': {'x': '|Yes.");
}

Test(reply_parser, an_answer_with_a_form_has_calls_only_at_its_start)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .json_schema = "{}"});
    expect(" <tool_call>{'name': 'g'}</tool_call>", "||g {}");
    expect_content("['<tool_call>{', 'name']");
    expect_content("'<tool_call>");
}

Test(reply_parser, the_template_may_have_opened_the_block)
{
    begin(OPENS_THINKING, (troupe_request){0});
    expect("Well.\n</think>\n\nYes.", "Well.|Yes.");
    expect("Never closed", "Never closed|");
}

Test(reply_parser, ministral_has_other_markers_for_the_block)
{
    begin(MINISTRAL_THINKS, (troupe_request){0});
    expect("[THINK]Well [1].[/THINK]Yes.", "Well [1].|Yes.");
}

Test(reply_parser, gemma_s_block_starts_with_a_label)
{
    begin(GEMMA_THINKS, (troupe_request){0});
    expect("<|channel>thought\nWell.\n<channel|>Yes.", "Well.|Yes.");
    expect("<|channel>thought\n<channel|>Yes.", "|Yes.");
    expect("<|channel>thou", "|");
    expect_content("thought");
    test_codec_close(&test_codec);
    begin(GEMMA_THINKS "<|channel>thought\n", (troupe_request){0});
    expect("Well.<channel|>Yes.", "Well.|Yes.");
}

Test(reply_parser, only_the_final_channel_is_content)
{
    begin(HAS_CHANNELS, (troupe_request){0});
    expect(ANALYSIS("The final word.") FINAL "Yes.", "The final word.|Yes.");
    expect(FINAL " Yes.", "| Yes.");
    expect(ANALYSIS("A") "<|channel|>commentary<|message|>B<|end|><|start|>assistant"
                         "<|channel|>final <|constrain|>json<|message|>{}",
           "AB|{}");
    expect(ANALYSIS("Cut") "<|channel|>fin", "Cut|");
    expect_content("No header");
    char endless[300];
    snprintf(endless, sizeof endless, "<|start|>%0250d<|message|>", 0);
    cr_expect_str_eq(parted(endless, 1).text + 1, endless);
    cr_expect_str_eq(parted(endless, sizeof endless).text + 1, endless);
}

Test(reply_parser, channels_are_split_alike_wherever_the_text_is_cut)
{
    static const char *const pieces[] = {
        "<|channel|>", "<|message|>", "<|start|>", "<|end|>", "final", "analysis", "a", "\n", "<|",
    };
    begin(HAS_CHANNELS, (troupe_request){0});
    for (unsigned seed = 0; seed < 3000; seed++) {
        unsigned state = seed;
        char text[512] = "<|channel|>";
        size_t size = strlen(text);
        for (int i = 0; i < 24; i++)
            size += (size_t)sprintf(text + size, "%s", pieces[rand_r(&state) % COUNT_OF(pieces)]);
        cr_assert_str_eq(parted(text, 1 + seed % 5).text, parted(text, size).text, "%s", text);
    }
}

Test(reply_parser, stop_strings_are_sought_only_in_the_content)
{
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    STOPS("Q:", "\n");
    expect("<think>\nQ: one\ntwo\n</think>\n\nFour. Q: more", "Q: one\ntwo|Four. ");
    expect("<think>Q</think>: a\nb", "Q|: a");
    expect("Say\n<tool_call>\n{'name': 'f', 'arguments': {'x': 'Q:'}}\n</tool_call>",
           "|Say|f {'x': 'Q:'}");
    expect("<tool_call>{'name': 'g'}</tool_call>a Q:<tool_call>{'name': 'f'}</tool_call>",
           "|a |g {}");
    expect("<tool_call>{'Q:': 1}</tool_call>", "|<tool_call>{'");
    expect("Q<tool_call>{'name': 'g'}</tool_call>:", "|Q~:|g {}");
    expect_content("Held to the end: Q");
}

Test(reply_parser, a_marker_that_is_taken_out_is_no_stop_string)
{
    begin(OPENS_THINKING, (troupe_request){.tools_json = TOOLS});
    STOPS("</think>", "a</th", "k>b", "</tool_call>");
    expect("a</think>b<tool_call>{'name': 'g'}</tool_call>c", "a|b~c|g {}");
    expect("a</think>b</think>c</tool_call>", "a|bc");
}

Test(reply_parser, a_single_call_releases_the_start_of_a_stop_string)
{
    begin(HERMES, (troupe_request){.tools_json = TOOLS, .single_tool_call = true});
    STOPS("Q:");
    expect("Q<tool_call>{'name': 'g'}</tool_call>:", "|Q|g {}");
}

Test(reply_parser, content_is_what_it_would_be_without_stops_cut_at_the_first)
{
    static const char *const pieces[] = {
        "<think>", "</think>", "<tool_call>", "</tool_call>", "{\"name\": \"g\"}", "a", "b", "\n",
        "<",       "{",        "}",           "\"",
    };
    static const char *const sought[] = {"ab", "\n", "a\n<", "<t", "}a", "</think>"};
    begin(THINKS, (troupe_request){.tools_json = TOOLS});
    size_t cut_count = 0;
    for (unsigned seed = 0; seed < 3000; seed++) {
        unsigned state = seed;
        char text[512];
        size_t size = 0;
        for (int i = 0; i < 14; i++)
            size += (size_t)sprintf(text + size, "%s", pieces[rand_r(&state) % COUNT_OF(pieces)]);
        stops.count = 0;
        struct sample_text whole = parted(text, size);
        STOPS(sought[seed % COUNT_OF(sought)]);
        struct sample_text cut = parted(text, size);
        cr_assert_str_eq(parted(text, 1 + seed % 5).text, cut.text, "seed %u", seed);

        char *content = strchr(whole.text, '|') + 1;
        content[strcspn(content, "|")] = '\0';
        char *found = strstr(content, stops.list[0]);
        if (found)
            found[found[-1] == '~' ? -1 : 0] = '\0';
        cut_count += found != NULL;
        content = strchr(cut.text, '|') + 1;
        content[strcspn(content, "|")] = '\0';
        cr_assert_str_eq(content, strchr(whole.text, '|') + 1, "seed %u", seed);
        /* Only the reasoning that follows the stop string is missing. */
        size_t size_before = found ? strcspn(cut.text, "|") : strcspn(whole.text, "|") + 1;
        cr_assert_eq(strncmp(cut.text, whole.text, size_before), 0, "seed %u", seed);
    }
    cr_expect_gt(cut_count, 500);
}

/* Reading or moving what is held again for each piece would take hours. */
Test(reply_parser, a_piece_costs_the_same_however_much_is_held)
{
    static const char *const cases[][3] = {
        {THINKS, "", "\n"},
        {THINKS, "<think>a", "\n"},
        {HERMES, "a", " "},
        {HERMES, "<tool_call>", " "},
        {HERMES, "", "<tool_call>{"},
        {HERMES, "<tool_call>{", "<tool_call>x"},
        {LLAMA, "", " "},
        {HAS_CHANNELS, "<|channel|>", "a"},
    };
    const size_t count = 1 << 20;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(cases[i][0], (troupe_request){.tools_json = TOOLS});
        struct reply_parts parts = reply_parts_empty(&allocator_system);
        struct reply_parser parser = reply_parser_new(&test_codec.style, 7, &allocator_system);
        buffer_append(&parser.held, cases[i][1], strlen(cases[i][1]));
        for (size_t n = 1; n <= count; n++) {
            buffer_append(&parser.held, cases[i][2], strlen(cases[i][2]));
            reply_parser_advance(&parser, false, &parts);
        }
        buffer_append(&parser.held, "!", 1);
        reply_parser_advance(&parser, true, &parts);
        cr_expect_geq(parts.strings.size, count * strlen(cases[i][2]), "case %zu", i);
        reply_parser_free(&parser);
        reply_parts_free(&parts);
        test_codec_close(&test_codec);
    }
}
