/* The fields of a request that shape its prompt: where it ends, what it keeps, and its variables.
 */
#include "runtime/integer.h"
#include "tests/text/markups.h"
#include "text/reply/reply_parser.h"

#define TURNS(content)                                                            \
    "{% for m in messages %}<|start|>{{ m.role }}:" content "<|end|>{% endfor %}" \
    "{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
#define PLAIN TURNS("{{ m.content }}")
#define CHAT(last) \
    .messages = (troupe_message[]){{"user", "<think>u"}, {"assistant", last}}, .message_count = 2
#define ASK .messages = &(troupe_message){"user", "u"}, .message_count = 1
#define ASKED "<|start|>user:u<|end|><|start|>assistant:"
#define BEFORE_LAST "<|start|>user:<think>u<|end|><|start|>assistant:"
#define REQUEST(...) ((troupe_request){__VA_ARGS__})

static struct codec *codec;
static struct buffer tokens = {.allocator = &allocator_system};
static struct buffer text = {.allocator = &allocator_system};
static struct error error;

static void finish(void)
{
    codec_free(codec);
    buffer_free(&tokens);
    buffer_free(&text);
}

TestSuite(prompt, .timeout = 60, .fini = finish);

/* The tokenizer puts <s> before a prompt. */
static bool load(const char *template, const char *defaults)
{
    struct path folder = sample_write(
        SAMPLE_BYTE_LEVEL,
        "{'model': {'merges': ['a b', 'ab ab', 'Ġ ab']}, 'added_tokens': ["
        " {'content': '<s>', 'special': true}, {'content': '<|start|>', 'special': true},"
        " {'content': '<|end|>', 'special': true}], 'post_processor': {'type': "
        "'TemplateProcessing',"
        " 'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}],"
        " 'special_tokens': {'<s>': {'ids': [259]}}}}");
    codec_free(codec);
    troupe_options options = {
        .model = folder.text, .chat_template = template, .template_kwargs_json = defaults};
    codec = codec_load(&options, &allocator_system, &error);
    folder_remove(&folder);
    return codec;
}

static void begin(const char *template)
{
    cr_assert(load(template, NULL), "%s", error.message);
}

/* What the prompt's tokens spell, or the error's message. */
static const char *spelt(troupe_request request)
{
    buffer_truncate(&tokens, 0);
    buffer_truncate(&text, 0);
    if (!codec_encode(codec, &request, SIZE_MAX, &tokens, NULL, &error))
        return error.message;
    for (size_t i = 0, size; i < tokens.size / sizeof(int32_t); i++) {
        const char *bytes = codec_token_bytes(codec, ((int32_t *)tokens.bytes)[i], &size);
        buffer_append(&text, bytes, size);
    }
    return text.bytes;
}

static void expect(troupe_request request, const char *expected)
{
    const char *actual = spelt(request);
    cr_expect_str_eq(actual, expected, "%s is not %s", actual, expected);
}

Test(prompt, a_chat_may_end_without_a_new_turn_or_inside_its_last)
{
    begin(PLAIN);
    expect(REQUEST(CHAT("It is "), .no_generation_prompt = true), BEFORE_LAST "It is <|end|>");
    expect(REQUEST(CHAT("It is "), .continue_final_message = true), BEFORE_LAST "It is ");
    expect(REQUEST(CHAT(""), .continue_final_message = true), BEFORE_LAST);
    expect(REQUEST(CHAT("end ZqFinalMessageEnd e"), .continue_final_message = true),
           BEFORE_LAST "end ZqFinalMessageEnd e");
    begin(TURNS("{{ m.content | trim }}"));
    expect(REQUEST(CHAT("It is \n"), .continue_final_message = true), BEFORE_LAST "It is");
}

Test(prompt, a_message_whose_end_is_not_in_the_prompt_cannot_be_continued)
{
    begin(TURNS("{{ m.content[:3] }}"));
    cr_expect(strstr(spelt(REQUEST(CHAT("It is"), .continue_final_message = true)), "the end of"));
    cr_expect_str_eq(error.field, "continue_final_message");
    const char *called = "[{\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"f\"}]}]";
    cr_expect(strstr(spelt(REQUEST(.messages_json = called, .continue_final_message = true)),
                     "has tool calls"));
}

Test(prompt, a_continued_reply_is_parsed_from_where_the_message_ends)
{
    static const struct {
        const char *last;
        const char *reply;
        const char *first_part;
        troupe_part_kind kind;
    } cases[] = {
        {"It is", " so.", " so.", TROUPE_PART_TEXT},
        {"", "<think>Hm</think>So.", "Hm", TROUPE_PART_REASONING},
        {"<think>A thought of more than thirty-two tokens", " more</think>So.", " more",
         TROUPE_PART_REASONING},
        {"<think></think><think>Hm", "m</think>So.", "m", TROUPE_PART_REASONING},
        {"<think>Hm</think>The tag", "<think>", "<think>", TROUPE_PART_TEXT},
    };
    begin("{{ '</think>' if false }}" PLAIN);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_request request = {CHAT(cases[i].last), .continue_final_message = true};
        spelt(request);
        struct arena arena = {.allocator = &allocator_system};
        struct reply_style style;
        cr_assert(reply_style_make(&style, codec, &request, &tokens, &arena, &error));
        struct reply_parser parser = reply_parser_new(&style, 0, &allocator_system);
        struct reply_parts parts = reply_parts_empty(&allocator_system);
        buffer_append(&parser.held, cases[i].reply, strlen(cases[i].reply));
        reply_parser_advance(&parser, true, &parts);
        cr_expect_eq(reply_parts_get(&parts, 0).kind, cases[i].kind, "case %zu", i);
        cr_expect_str_eq(reply_parts_get(&parts, 0).text, cases[i].first_part, "case %zu", i);
        reply_parts_free(&parts);
        reply_parser_free(&parser);
        arena_free(&arena);
    }
}

Test(prompt, the_tokenizer_s_own_tokens_are_added_as_asked)
{
    begin(PLAIN);
    expect(REQUEST(.prompt = "<s>Go"), "<s><s>Go");
    expect(REQUEST(.prompt = "<s>Go", .no_special_tokens = true), "<s>Go");
    cr_expect_eq(tokens.size, 3 * sizeof(int32_t));
    expect(REQUEST(ASK), ASKED);
    expect(REQUEST(ASK, .chat_special_tokens = true), "<s>" ASKED);
}

Test(prompt, truncation_keeps_the_last_tokens_and_the_tokenizer_s_own)
{
    begin(PLAIN);
    expect(REQUEST(.prompt = "12345", .truncate_prompt_tokens = 3), "<s>45");
    expect(REQUEST(.prompt = "12345", .truncate_prompt_tokens = 1), "5");
    expect(REQUEST(.prompt = "12345", .truncate_prompt_tokens = UINT32_MAX), "<s>12345");
    expect(REQUEST(.prompt = "", .truncate_prompt_tokens = 3), "<s>");
    expect(REQUEST(.prompt = "12345", .truncate_prompt_tokens = 3, .no_special_tokens = true),
           "345");
    expect(REQUEST(ASK, .truncate_prompt_tokens = 12), "<|end|><|start|>assistant:");
}

Test(prompt, a_long_text_is_truncated_to_the_tokens_that_all_of_it_ends_with)
{
    static const char *const pieces[] = {"abab", " ab", "a", "b", "<|start|>", "你", " ", "\n"};
    static char message[200000];
    begin(PLAIN);
    for (unsigned seed = 0; seed < 20; seed++) {
        unsigned state = seed;
        for (char *end = message; end < message + 9000 * (seed + 1);)
            end = stpcpy(end, pieces[rand_r(&state) % (seed % 2 ? COUNT_OF(pieces) : 2)]);
        troupe_request request = {CHAT(message)};
        spelt(request);
        struct buffer all = tokens;
        tokens = (struct buffer){.allocator = &allocator_system};
        request.truncate_prompt_tokens = 1 + (uint32_t)rand_r(&state) % 2000;
        spelt(request);
        cr_assert_eq(tokens.size, request.truncate_prompt_tokens * sizeof(int32_t));
        cr_assert_arr_eq(tokens.bytes, all.bytes + all.size - tokens.size, tokens.size);
        buffer_free(&all);
    }
}

Test(prompt, a_request_s_variables_override_its_effort_and_that_the_defaults)
{
    const char *template =
        PLAIN "{{ enable_thinking }},{{ reasoning_effort }},{{ thinking is defined }},{{ x }}";
    cr_assert(
        load(template, "{\"x\": 1, \"enable_thinking\": false, \"reasoning_effort\": \"low\"}"));
    expect(REQUEST(ASK), ASKED "False,low,False,1");
    expect(REQUEST(ASK, .reasoning_effort = "high"), ASKED "True,high,False,1");
    expect(REQUEST(ASK, .reasoning_effort = "none"), ASKED "False,none,False,1");
    expect(REQUEST(ASK, .reasoning_effort = "none",
                   .template_kwargs_json = "{\"x\": 2, \"enable_thinking\": true}"),
           ASKED "True,none,False,2");
}

Test(prompt, bad_default_variables_are_refused_at_load)
{
    static const char *const bad[] = {"[]", "{", "{\"tools\": []}"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        cr_assert_not(load(PLAIN, bad[i]));
        cr_expect_str_eq(error.field, "template_kwargs_json");
    }
}

Test(prompt, an_effort_of_none_turns_thinking_off_in_each_kind_of_template)
{
    static const char *const cases[][3] = {
        {"{{ '<think>' if thinking else '</think>' }}", "</think>", "<think>"},
        {"<think>\n{{ '' }}", "<think>\n\n</think>\n\n", "<think>\n"},
        {"{{ '<think>' if true else '</think>' }}", "<think></think>", "<think>"},
        {"{% if reasoning_effort | default('high') != 'high' %}{{ raise_exception('no') }}{% endif "
         "%}"
         "{{ 'off' if enable_thinking is false }}",
         "off", ""},
        {"{{ '<|channel|>analysis<|channel|>final' if false }}{{ reasoning_effort "
         "}}<|start|>assistant",
         "low<|start|>assistant" ANALYSIS(""), "high<|start|>assistant"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sample_text template;
        snprintf(template.text, sizeof template.text, "%s%s", PLAIN, cases[i][0]);
        begin(template.text);
        const char *off = spelt(REQUEST(ASK, .reasoning_effort = "none"));
        cr_expect_str_eq(off + strlen(ASKED), cases[i][1], "case %zu gave %s", i, off);
        const char *on = spelt(REQUEST(ASK, .reasoning_effort = "high"));
        cr_expect_str_eq(on + strlen(ASKED), cases[i][2], "case %zu gave %s", i, on);
    }
}
