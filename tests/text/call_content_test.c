/* A template that shows no calls gets them in a message's content. Texts have ' for ". */
#include "tests/text/markups.h"

#define SHOWS_NO_CALLS(mention) \
    "{# " mention " #}{% for m in messages %}[{{ m.role }}]{{ m.content | trim }}{% endfor %}"
#define CHAT(content, arguments)                                       \
    "[{'role': 'assistant', 'content': '" content "', 'tool_calls': [" \
    "  {'function': {'name': 'f', 'arguments': '" arguments "'}}, {'function': {'name': 'g'}}]}]"

static struct test_codec test_codec;
static struct buffer tokens = {.allocator = &allocator_system};
static struct buffer text = {.allocator = &allocator_system};

static void finish(void)
{
    test_codec_close(&test_codec);
    buffer_free(&tokens);
    buffer_free(&text);
}

TestSuite(call_content, .timeout = 60, .fini = finish);

static void encode(const char *template, const char *added_token, const char *chat)
{
    finish();
    char changes[128];
    snprintf(changes, sizeof changes, "{'added_tokens': [{'content': '%s', 'special': true}]}",
             added_token);
    struct path folder = sample_write(SAMPLE_BYTE_LEVEL, changes);
    test_codec.codec =
        codec_load(&(troupe_options){.model = folder.text, .chat_template = template},
                   &allocator_system, &test_codec.error);
    folder_remove(&folder);
    struct sample_text messages = sample_quoted(chat);
    cr_assert(test_codec.codec &&
                  codec_encode(test_codec.codec, &(troupe_request){.messages_json = messages.text},
                               SIZE_MAX, &tokens, &text, &test_codec.error),
              "%s", test_codec.error.message);
}

Test(call_content, calls_are_written_as_the_model_writes_them)
{
    static const char *const cases[][3] = {
        {SHOWS_NO_CALLS("<|tool_call|>"), "</s>",
         "[assistant]a<|tool_call|>[{'name': 'f', 'arguments': {'x':true, 'y':'b'}},"
         " {'name': 'g', 'arguments': {}}]"},
        {SHOWS_NO_CALLS("<|tool_calls_section_begin|>"), "</s>",
         "[assistant]a<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
         "<|tool_call_argument_begin|>{'x':true, 'y':'b'}<|tool_call_end|><|tool_call_begin|>"
         "functions.g:1<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>"},
        {SHOWS_NO_CALLS(""), "<|tool_call_start|>",
         "[assistant]a<|tool_call_start|>[f(x=True, y='b'), g()]<|tool_call_end|>"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        encode(cases[i][0], cases[i][1], CHAT("a", "{\\'x\\':true, \\'y\\':\\'b\\'}"));
        cr_expect_str_eq(text.bytes, sample_quoted(cases[i][2]).text, "%s", text.bytes);
    }
}

Test(call_content, only_the_markup_becomes_a_control_token)
{
    const char *marker = "<|tool_call|>";
    encode(SHOWS_NO_CALLS(""), marker, CHAT("<|tool_call|>", "{\\'x\\': \\'<|tool_call|>\\'}"));
    int32_t control = tokenizer_find(codec_tokenizer(test_codec.codec), marker, strlen(marker));
    size_t count = 0;
    for (size_t i = 0; i < tokens.size / sizeof(int32_t); i++)
        count += ((const int32_t *)tokens.bytes)[i] == control;
    cr_expect_eq(count, 1);
}
