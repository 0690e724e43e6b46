/* Spells tokens and their logprobs as OpenAI and vLLM do, one position at a time. */
#include "cli/api/logprobs.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

struct position {
    bool is_scored;
    troupe_logprob actual;
    const troupe_logprob *alternatives; /* likeliest first */
    size_t alternative_count;
};

struct spelt_token {
    const char *bytes; /* NULL if the tokenizer lacks it */
    size_t size;
};

static size_t position_count(const struct scored_tokens *tokens)
{
    return !!tokens->first_token + tokens->prompt.token_count + tokens->output.token_count;
}

static struct position position_at(const struct scored_tokens *tokens, size_t index)
{
    if (tokens->first_token && index-- == 0)
        return (struct position){.actual.token = *tokens->first_token};
    const troupe_output *run = &tokens->prompt;
    if (index >= run->token_count) {
        index -= run->token_count;
        run = &tokens->output;
    }
    size_t count = MIN(tokens->alternatives, run->top_logprob_count);
    return (struct position){
        .is_scored = true,
        .actual = {run->tokens[index], run->logprobs[index]},
        .alternatives = count ? run->top_logprobs + index * run->top_logprob_count : NULL,
        .alternative_count = count,
    };
}

static struct spelt_token token_spell(const struct scored_tokens *tokens, int32_t token)
{
    struct spelt_token spelt;
    spelt.bytes = troupe_token_bytes(tokens->tokenizer, token, &spelt.size);
    return spelt;
}

/* JSON has no infinity, so OpenAI writes -9999 for a token that cannot occur. */
static void logprob_append(struct buffer *text, float logprob)
{
    json_append_float(text, isfinite(logprob) ? logprob : -9999);
}

/* A token that is part of a character is written as "bytes:\xe2\x80". So is one with NUL, which a
 * key cannot hold. */
static void token_text_append(struct buffer *text, const struct scored_tokens *tokens,
                              int32_t token)
{
    struct spelt_token spelt = token_spell(tokens, token);
    if (!spelt.bytes) {
        buffer_format(text, "\"token_id:%d\"", token);
        return;
    }
    json_t *string =
        memchr(spelt.bytes, '\0', spelt.size) ? NULL : json_stringn(spelt.bytes, spelt.size);
    if (string) {
        json_append_value(text, string);
        return;
    }
    buffer_append_text(text, "\"bytes:");
    for (size_t i = 0; i < spelt.size; i++)
        buffer_format(text, "\\\\x%02x", (unsigned char)spelt.bytes[i]);
    buffer_append_text(text, "\"");
}

static void token_bytes_append(struct buffer *text, const struct scored_tokens *tokens,
                               int32_t token)
{
    struct spelt_token spelt = token_spell(tokens, token);
    buffer_append_text(text, "[");
    for (size_t i = 0; i < spelt.size; i++)
        buffer_format(text, i ? ",%d" : "%d", (unsigned char)spelt.bytes[i]);
    buffer_append_text(text, "]");
}

/* ---- A completion's columns ---- */

static void column_token(struct buffer *text, void *tokens, size_t index)
{
    token_text_append(text, tokens, position_at(tokens, index).actual.token);
}

static void column_logprob(struct buffer *text, void *tokens, size_t index)
{
    struct position position = position_at(tokens, index);
    if (position.is_scored)
        logprob_append(text, position.actual.logprob);
    else
        buffer_append_text(text, "null");
}

static bool are_spelt_alike(const struct scored_tokens *tokens, int32_t one, int32_t other)
{
    struct spelt_token a = token_spell(tokens, one);
    struct spelt_token b = token_spell(tokens, other);
    return one == other ||
           (a.bytes && b.bytes && a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0);
}

/* Writes the alternatives and then the actual token. Of two tokens with the same text, only the
 * likelier is written. */
static void column_top(struct buffer *text, void *tokens, size_t index)
{
    struct position position = position_at(tokens, index);
    for (size_t i = 0; position.is_scored && i <= position.alternative_count; i++) {
        troupe_logprob entry =
            i < position.alternative_count ? position.alternatives[i] : position.actual;
        size_t same = 0;
        while (same < i && !are_spelt_alike(tokens, position.alternatives[same].token, entry.token))
            same++;
        if (same < i)
            continue;
        buffer_append_text(text, i ? "," : "{");
        token_text_append(text, tokens, entry.token);
        buffer_append_text(text, ":");
        logprob_append(text, entry.logprob);
    }
    buffer_append_text(text, position.is_scored ? "}" : "null");
}

static void column_offset(struct buffer *text, void *list, size_t index)
{
    const struct scored_tokens *tokens = list;
    buffer_format(text, "%zu", *tokens->text_offset);
    struct spelt_token spelt = token_spell(tokens, position_at(tokens, index).actual.token);
    for (size_t i = 0; i < spelt.size; i++)
        *tokens->text_offset += (spelt.bytes[i] & 0xc0) != 0x80;
}

static void column_bytes(struct buffer *text, void *tokens, size_t index)
{
    token_bytes_append(text, tokens, position_at(tokens, index).actual.token);
}

void logprobs_plan_completion(struct json_writer *writer, struct scored_tokens *tokens)
{
    static const struct {
        const char *name;
        json_element_fn *write;
    } columns[] = {
        {"tokens", column_token},     {"token_logprobs", column_logprob},
        {"top_logprobs", column_top}, {"text_offset", column_offset},
        {"bytes", column_bytes},
    };
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++) {
        json_plan_literal(writer, "%c\"%s\":", i ? ',' : '{', columns[i].name);
        json_plan_list(writer, columns[i].write, tokens, position_count(tokens));
    }
    json_plan_literal(writer, "}");
}

/* ---- A chat's entries ---- */

static void chat_members_append(struct buffer *text, const struct scored_tokens *tokens,
                                troupe_logprob entry)
{
    buffer_append_text(text, "\"token\":");
    token_text_append(text, tokens, entry.token);
    buffer_append_text(text, ",\"logprob\":");
    logprob_append(text, entry.logprob);
    buffer_append_text(text, ",\"bytes\":");
    token_bytes_append(text, tokens, entry.token);
}

static void chat_entry(struct buffer *text, void *tokens, size_t index)
{
    struct position position = position_at(tokens, index);
    buffer_append_text(text, "{");
    chat_members_append(text, tokens, position.actual);
    buffer_append_text(text, ",\"top_logprobs\":[");
    for (size_t i = 0; i < position.alternative_count; i++) {
        buffer_append_text(text, i ? ",{" : "{");
        chat_members_append(text, tokens, position.alternatives[i]);
        buffer_append_text(text, "}");
    }
    buffer_append_text(text, "]}");
}

void logprobs_plan_chat(struct json_writer *writer, struct scored_tokens *tokens)
{
    json_plan_literal(writer, "{\"content\":");
    json_plan_list(writer, chat_entry, tokens, position_count(tokens));
    json_plan_literal(writer, ",\"refusal\":null}");
}

/* ---- A prompt's maps ---- */

static void prompt_member_append(struct buffer *text, const struct scored_tokens *tokens,
                                 troupe_logprob entry)
{
    buffer_format(text, "\"%d\":{\"logprob\":", entry.token);
    logprob_append(text, entry.logprob);
    buffer_append_text(text, ",\"decoded_token\":");
    token_text_append(text, tokens, entry.token);
    buffer_append_text(text, "}");
}

static void prompt_map(struct buffer *text, void *tokens, size_t index)
{
    struct position position = position_at(tokens, index);
    if (!position.is_scored) {
        buffer_append_text(text, "null");
        return;
    }
    buffer_append_text(text, "{");
    prompt_member_append(text, tokens, position.actual); /* first, where vLLM's clients look */
    for (size_t i = 0; i < position.alternative_count; i++) {
        if (position.alternatives[i].token == position.actual.token)
            continue;
        buffer_append_text(text, ",");
        prompt_member_append(text, tokens, position.alternatives[i]);
    }
    buffer_append_text(text, "}");
}

void logprobs_plan_prompt(struct json_writer *writer, struct scored_tokens *tokens)
{
    json_plan_list(writer, prompt_map, tokens, position_count(tokens));
}
