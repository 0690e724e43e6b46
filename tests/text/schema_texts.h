/* Schemas and outputs too long to write out, and their grammars. JSON has ' for ". */
#pragma once

#include "tests/text/markups.h"
#include "text/grammar/mask_query.h"

/* Repeats `each` the given number of times, with any @ replaced by the repeat's number. The text is
 * valid as long as the test_codec. */
static inline const char *text_repeated(struct test_codec *s, const char *first, const char *each,
                                        uint32_t count, const char *last)
{
    struct buffer text = {.allocator = &allocator_system};
    buffer_append(&text, first, strlen(first));
    for (uint32_t i = 0; i < count; i++) {
        char number[16];
        int size = snprintf(number, sizeof number, "%u", i);
        for (const char *at = each; *at; at++)
            buffer_append(&text, *at == '@' ? number : at, *at == '@' ? (size_t)size : 1);
    }
    buffer_append(&text, last, strlen(last));
    char *copy = arena_copy(&s->arena, text.bytes, text.size);
    buffer_free(&text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static inline const char *text_quoted(struct test_codec *s, const char *text)
{
    return text_repeated(s, text, "", 0, "");
}

static inline const struct grammar *schema_grammar(struct test_codec *s, const char *schema)
{
    const struct grammar *grammar =
        reply_grammar_make(&(struct reply_style){.markup = codec_markup(s->codec)},
                           &(troupe_request){.json_schema = text_quoted(s, schema)},
                           GRAMMAR_MAX_EDGES, &s->arena, &s->error);
    cr_assert(grammar, "%s", s->error.message);
    return grammar;
}

/* A query for the mask that follows a text, in which each byte is a token. */
static inline struct mask_query query_after(struct test_codec *s, const struct grammar *grammar,
                                            const char *text)
{
    text = text_quoted(s, text);
    uint32_t count = (uint32_t)strlen(text);
    int32_t *tokens = arena_new(&s->arena, count, sizeof *tokens);
    for (uint32_t i = 0; i < count; i++)
        tokens[i] = (uint8_t)text[i];
    return (struct mask_query){
        grammar, tokens, count,
        .mask = arena_new(&s->arena, codec_token_count(s->codec) / 32 + 1, sizeof(uint32_t))};
}

static inline bool query_allows(const struct mask_query *order, char byte)
{
    return order->mask[(uint8_t)byte / 32] >> (uint8_t)byte % 32 & 1;
}
