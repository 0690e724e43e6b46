/* Shorthands for the tokenizer's tests. */
#pragma once

#include "tests/text/tokenizer/sample.h"

static inline struct tokenizer *sample_try(const char *base, const char *changes,
                                           struct error *error)
{
    struct path folder = sample_write(base, changes);
    struct tokenizer *tokenizer = tokenizer_load(folder.text, &allocator_system, error);
    folder_remove(&folder);
    return tokenizer;
}

static inline struct tokenizer *sample_load(const char *base, const char *changes)
{
    struct error error;
    struct tokenizer *tokenizer = sample_try(base, changes, &error);
    cr_assert(tokenizer, "%s", error.message);
    return tokenizer;
}

static inline struct buffer prompt_tokens(const struct tokenizer *tokenizer, const char *text,
                                          size_t size)
{
    struct error error;
    struct buffer tokens = {.allocator = &allocator_system};
    struct marked_text prompt = marked_text_view(text, size);
    cr_assert(tokenizer_encode_prompt(tokenizer, &prompt, SIZE_MAX, &tokens, &error), "%s",
              error.message);
    return tokens;
}

/* The caller's bytes are those between { and }. */
static inline struct marked_text chat_marked(const char *text)
{
    struct marked_text chat = marked_text_empty(&allocator_system);
    for (char from_caller = 0; *text; text++) {
        if (*text == '{' || *text == '}') {
            from_caller = (char)(*text == '{');
        } else {
            buffer_append(&chat.text, text, 1);
            buffer_append(&chat.from_caller, &from_caller, 1);
        }
    }
    return chat;
}

static inline void expect_prompt(const struct tokenizer *tokenizer, const char *text,
                                 const char *expected)
{
    struct buffer tokens = prompt_tokens(tokenizer, text, strlen(text));
    struct sample_text spelt = sample_spelt(tokenizer, &tokens);
    cr_expect_str_eq(spelt.text, expected, "\"%s\" gave %s, not %s", text, spelt.text, expected);
}

static inline void expect_chat(const struct tokenizer *tokenizer, const char *text,
                               const char *expected)
{
    struct error error;
    struct marked_text chat = chat_marked(text);
    struct buffer tokens = {.allocator = &allocator_system};
    cr_assert(tokenizer_encode_chat(tokenizer, &chat, SIZE_MAX, &tokens, &error), "%s",
              error.message);
    struct sample_text spelt = sample_spelt(tokenizer, &tokens);
    cr_expect_str_eq(spelt.text, expected, "\"%s\" gave %s, not %s", text, spelt.text, expected);
    marked_text_free(&chat);
}
