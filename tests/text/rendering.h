/* Renders a chat through a given template, and checks its prompt. JSON has ' for ". */
#pragma once

#include "tests/text/markups.h"

#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define TURN "[{{ m.role }}]{{ m.content }}"
#define SAY(role, text) "{'role': '" role "', 'content': '" text "'}"
#define ASK SAY("user", "u")

static struct test_codec test_codec;
static troupe_request asked;

static inline void finish(void)
{
    test_codec_close(&test_codec);
}

static inline void begin(const char *template)
{
    test_codec_close(&test_codec);
    test_codec_open(&test_codec, template, true);
}

/* The prompt, or the error's message after a "!". */
static inline struct sample_text rendered(const char *messages)
{
    struct sample_text list;
    snprintf(list.text, sizeof list.text, "[%s]", messages);
    list = sample_quoted(list.text);
    troupe_request request = asked;
    request.messages_json = list.text;
    struct buffer tokens = {.allocator = &allocator_system};
    struct buffer text = tokens;
    struct sample_text result;
    if (codec_encode(test_codec.codec, &request, SIZE_MAX, &tokens, &text, &test_codec.error))
        snprintf(result.text, sizeof result.text, "%s", text.bytes);
    else
        snprintf(result.text, sizeof result.text, "!%s", test_codec.error.message);
    buffer_free(&tokens);
    buffer_free(&text);
    return result;
}

static inline void expect(const char *messages, const char *expected)
{
    struct sample_text actual = rendered(messages);
    cr_expect_str_eq(actual.text, sample_quoted(expected).text, "%s gave %s", messages,
                     actual.text);
}

static inline void expect_refusal(const char *messages, const char *words)
{
    struct sample_text actual = rendered(messages);
    cr_expect(actual.text[0] == '!' && strstr(actual.text, sample_quoted(words).text), "%s gave %s",
              messages, actual.text);
}
