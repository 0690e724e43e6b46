/* Spells tokens and their logprobs as OpenAI and vLLM do. */
#include "cli/openai/logprobs.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "cli/base/heap.h"

/* The candidates at one position: the likeliest first, then the actual token. */
struct position {
    troupe_logprob entries[TROUPE_MAX_TOP_LOGPROBS + 1];
    size_t alternative_count;
    troupe_logprob actual;
};

static struct position position_at(const troupe_output *output, size_t index, int alternatives)
{
    struct position position = {
        .alternative_count = MIN((size_t)alternatives, output->top_logprob_count),
        .actual = {output->tokens[index], output->logprobs[index]},
    };
    for (size_t i = 0; i < position.alternative_count; i++)
        position.entries[i] = output->top_logprobs[index * output->top_logprob_count + i];
    position.entries[position.alternative_count] = position.actual;
    return position;
}

/* JSON has no infinity, so OpenAI writes -9999 for a token that cannot occur. */
static json_t *logprob_number(float logprob)
{
    return heap_check(json_real(isfinite(logprob) ? logprob : -9999));
}

static const char *token_bytes(const troupe_tokenizer *tokenizer, int32_t token, size_t *size)
{
    const char *bytes = tokenizer ? troupe_token_bytes(tokenizer, token, size) : NULL;
    if (!bytes)
        *size = 0;
    return bytes;
}

/* Part of a character is spelt "bytes:\xe2\x80", and so is NUL, which a key cannot hold. */
static json_t *token_text(const troupe_tokenizer *tokenizer, int32_t token)
{
    size_t size;
    const char *bytes = token_bytes(tokenizer, token, &size);
    if (!bytes)
        return heap_check(json_sprintf("token_id:%d", token));
    json_t *text = memchr(bytes, '\0', size) ? NULL : json_stringn(bytes, size);
    if (text)
        return text;
    SCOPED char *escapes = heap_zeroed(4 * size + 1, 1);
    for (size_t i = 0; i < size; i++)
        snprintf(escapes + 4 * i, 5, "\\x%02x", (unsigned char)bytes[i]);
    return heap_check(json_sprintf("bytes:%s", escapes));
}

static json_t *token_byte_array(const troupe_tokenizer *tokenizer, int32_t token)
{
    size_t size;
    const char *bytes = token_bytes(tokenizer, token, &size);
    json_t *array = heap_check(json_array());
    for (size_t i = 0; i < size; i++)
        json_array_append_new(array, json_integer((unsigned char)bytes[i]));
    return array;
}

static size_t token_character_count(const troupe_tokenizer *tokenizer, int32_t token)
{
    size_t size;
    const char *bytes = token_bytes(tokenizer, token, &size);
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += (bytes[i] & 0xc0) != 0x80;
    return count;
}

/* Where two tokens are spelt alike, the likelier one keeps the key. */
static json_t *logprobs_by_text(const struct position *position, const troupe_tokenizer *tokenizer)
{
    json_t *object = heap_check(json_object());
    for (size_t i = 0; i <= position->alternative_count; i++) {
        json_t *text = token_text(tokenizer, position->entries[i].token);
        const char *key = json_string_value(text);
        if (!json_object_get(object, key))
            json_object_set_new(object, key, logprob_number(position->entries[i].logprob));
        json_decref(text);
    }
    return object;
}

json_t *logprobs_for_completion(const troupe_output *output, int alternatives,
                                const troupe_tokenizer *tokenizer, size_t *offset)
{
    json_t *texts = json_array();
    json_t *numbers = json_array();
    json_t *tops = json_array();
    json_t *offsets = json_array();
    json_t *bytes = json_array();
    for (size_t i = 0; i < output->token_count; i++) {
        struct position position = position_at(output, i, alternatives);
        int32_t token = position.actual.token;
        json_array_append_new(texts, token_text(tokenizer, token));
        bool is_scored = !isnan(position.actual.logprob);
        json_array_append_new(numbers,
                              is_scored ? logprob_number(position.actual.logprob) : json_null());
        json_array_append_new(tops,
                              is_scored ? logprobs_by_text(&position, tokenizer) : json_null());
        json_array_append_new(offsets, json_integer((json_int_t)*offset));
        json_array_append_new(bytes, token_byte_array(tokenizer, token));
        *offset += token_character_count(tokenizer, token);
    }
    return heap_check(json_pack("{so so so so so}", "tokens", texts, "token_logprobs", numbers,
                                "top_logprobs", tops, "text_offset", offsets, "bytes", bytes));
}

static json_t *chat_entry(troupe_logprob entry, const troupe_tokenizer *tokenizer)
{
    return heap_check(json_pack("{so so so}", "token", token_text(tokenizer, entry.token),
                                "logprob", logprob_number(entry.logprob), "bytes",
                                token_byte_array(tokenizer, entry.token)));
}

json_t *logprobs_for_chat(const troupe_output *output, int alternatives,
                          const troupe_tokenizer *tokenizer)
{
    json_t *content = json_array();
    for (size_t i = 0; i < output->token_count; i++) {
        struct position position = position_at(output, i, alternatives);
        json_t *tops = json_array();
        for (size_t j = 0; j < position.alternative_count; j++)
            json_array_append_new(tops, chat_entry(position.entries[j], tokenizer));
        json_t *entry = chat_entry(position.actual, tokenizer);
        json_object_set_new(entry, "top_logprobs", tops);
        json_array_append_new(content, entry);
    }
    return heap_check(json_pack("{so sn}", "content", content, "refusal"));
}

static void set_by_id(json_t *object, troupe_logprob entry, const troupe_tokenizer *tokenizer)
{
    char key[16];
    snprintf(key, sizeof key, "%d", entry.token);
    json_object_set_new(object, key,
                        json_pack("{so so}", "logprob", logprob_number(entry.logprob),
                                  "decoded_token", token_text(tokenizer, entry.token)));
}

json_t *logprobs_for_prompt(const troupe_output *scores, int alternatives,
                            const troupe_tokenizer *tokenizer)
{
    json_t *list = heap_check(json_pack("[n]"));
    for (size_t i = 0; i < scores->token_count; i++) {
        struct position position = position_at(scores, i, alternatives);
        json_t *object = json_object();
        set_by_id(object, position.actual, tokenizer); /* first, where vLLM's clients look */
        for (size_t j = 0; j < position.alternative_count; j++)
            set_by_id(object, position.entries[j], tokenizer);
        json_array_append_new(list, object);
    }
    return list;
}
