/* Small tokenizers for tests to write. Ids 0 to 255 are the bytes, and the merges follow in order.
 * JSON is given with ' for ". */
#pragma once

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdio.h>
#include <utf8proc.h>

#include "runtime/allocator.h"
#include "tests/support/folder.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/tokenizer.h"

/* Qwen2's pipeline, with a shorter pattern. */
#define SAMPLE_BYTE_LEVEL                                                                    \
    "{'normalizer': {'type': 'NFC'}, 'decoder': {'type': 'ByteLevel'},"                      \
    " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["                              \
    "  {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex':"                       \
    "   ' ?\\\\p{L}+|\\\\p{N}| ?[^\\\\s\\\\p{L}\\\\p{N}]+|\\\\s+(?!\\\\S)|\\\\s+'}},"        \
    "  {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]},"              \
    " 'model': {'type': 'BPE', 'merges': ['h e', 'l l', 'he ll', 'Ġ hell', 'a a', '1 2']}," \
    " 'added_tokens': [{'content': '<s>', 'special': true},"                                 \
    "  {'content': '</s>', 'special': true}]}"

/* Llama-2's pipeline. */
#define SAMPLE_SENTENCEPIECE                                                                     \
    "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'}," \
    "  {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"                     \
    " 'decoder': {'type': 'Sequence', 'decoders': ["                                             \
    "  {'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '},"                       \
    "  {'type': 'ByteFallback'}, {'type': 'Fuse'},"                                              \
    "  {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"                              \
    " 'model': {'type': 'BPE', 'byte_fallback': true, 'vocab': {'<s>': 256, '</s>': 257},"       \
    "  'merges': ['a b', '▁ ab', 'b c', '▁ a', 'a a']},"                                     \
    " 'added_tokens': [{'content': '<s>', 'special': true},"                                     \
    "  {'content': '</s>', 'special': true}],"                                                   \
    " 'post_processor': {'type': 'TemplateProcessing',"                                          \
    "  'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {'id': 'A'}}],"                  \
    "  'special_tokens': {'<s>': {'ids': [256]}}}}"

struct sample_text {
    char text[2048];
};

static inline struct sample_text sample_quoted(const char *text)
{
    struct sample_text quoted;
    cr_assert_lt(snprintf(quoted.text, sizeof quoted.text, "%s", text), (int)sizeof quoted.text);
    for (char *at = quoted.text; (at = strchr(at, '\''));)
        *at = '"';
    return quoted;
}

static inline json_t *sample_json(const char *text)
{
    json_error_t syntax;
    json_t *json = json_loads(sample_quoted(text).text, 0, &syntax);
    cr_assert(json, "%s in %s", syntax.text, text);
    return json;
}

static inline void sample_entry_add(json_t *vocab, const char *spelling)
{
    if (!json_object_get(vocab, spelling))
        json_object_set_new(vocab, spelling, json_integer((json_int_t)json_object_size(vocab)));
}

/* Adds the bytes, and whatever the merges mention. */
static inline void sample_vocabulary_fill(json_t *model)
{
    if (!json_object_get(model, "vocab"))
        json_object_set_new(model, "vocab", json_object());
    json_t *vocab = json_object_get(model, "vocab");
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8] = {0};
        if (json_is_true(json_object_get(model, "byte_fallback")))
            snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        else
            utf8proc_encode_char(byte_spell((uint8_t)byte), (utf8proc_uint8_t *)spelling);
        json_object_set_new(vocab, spelling, json_integer(byte));
    }
    const json_t *merges = json_object_get(model, "merges");
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const char *rule = json_string_value(json_array_get(merges, i));
        char left[64];
        char right[64];
        char joined[128];
        if (!rule || sscanf(rule, "%63s %63s", left, right) != 2)
            continue;
        snprintf(joined, sizeof joined, "%s%s", left, right);
        sample_entry_add(vocab, left);
        sample_entry_add(vocab, right);
        sample_entry_add(vocab, joined);
    }
}

/* A new folder whose tokenizer.json is `base` with `changes` laid over it. */
static inline struct path sample_write(const char *base, const char *changes)
{
    json_t *root = sample_json(base);
    json_t *overlay = sample_json(changes);
    json_object_update_recursive(root, overlay);
    sample_vocabulary_fill(json_object_get(root, "model"));
    char *text = json_dumps(root, 0);
    struct path folder = folder_create();
    folder_write_text(&folder, "tokenizer.json", text);
    free(text);
    json_decref(overlay);
    json_decref(root);
    return folder;
}

/* The tokens' spellings with | between them. Frees the tokens. */
static inline struct sample_text sample_spelt(const struct tokenizer *tokenizer,
                                              struct buffer *tokens)
{
    struct sample_text spelt = {0};
    size_t size = 0;
    for (size_t i = 0; i < tokens->size / sizeof(int32_t); i++) {
        const struct token *token = tokenizer_token(tokenizer, ((int32_t *)tokens->bytes)[i]);
        size += (size_t)snprintf(spelt.text + size, sizeof spelt.text - size, "%s%s", i ? "|" : "",
                                 token->spelling);
        cr_assert_lt(size, sizeof spelt.text);
    }
    buffer_free(tokens);
    return spelt;
}
