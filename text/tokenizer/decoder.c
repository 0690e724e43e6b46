/* Supports two decoders: ByteLevel, and SentencePiece's sequence of Replace, ByteFallback, Fuse and
 * Strip. */
#include "text/tokenizer/decoder.h"

#include <stdlib.h>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/fields.h"

/* The components must come in this order. */
enum component {
    COMPONENT_BYTE_LEVEL,
    COMPONENT_REPLACE,
    COMPONENT_BYTE_FALLBACK,
    COMPONENT_FUSE,
    COMPONENT_STRIP,
    COMPONENT_COUNT,
};

struct decoder {
    bool has[COMPONENT_COUNT];
    int last_component; /* -1 before the first */
    struct transform replace;
    struct marked_text scratch;
    struct arena *arena;
};

static bool strip_check(const struct decoder *decoder, const json_t *component, struct error *error)
{
    bool is_usual = decoder->has[COMPONENT_FUSE] && field_equals(component, "content", " ") &&
                    field_id(field_get(component, "start")) == 1 &&
                    field_id(field_get(component, "stop")) == 0;
    return is_usual || error_set(error, TROUPE_UNSUPPORTED,
                                 "Strip is supported only after Fuse, for one leading space");
}

static bool component_visit(void *context, const json_t *component, struct error *error)
{
    static const char *const types[] = {"ByteLevel", "Replace", "ByteFallback", "Fuse", "Strip"};
    struct decoder *decoder = context;
    int kind = decoder->has[COMPONENT_BYTE_LEVEL] ? COMPONENT_COUNT : decoder->last_component + 1;
    while (kind < COMPONENT_COUNT && !field_equals(component, "type", types[kind]))
        kind++;
    if (kind == COMPONENT_COUNT)
        return field_refuse(
            component, "type",
            "ByteLevel alone, or Replace, ByteFallback, Fuse and Strip in that order", error);
    decoder->has[kind] = true;
    decoder->last_component = kind;
    if (kind == COMPONENT_REPLACE)
        return transform_load_replace(&decoder->replace, component, decoder->arena, error);
    return kind != COMPONENT_STRIP || strip_check(decoder, component, error);
}

/* A token with any character that spells no byte, as an added token may have, is left unchanged. */
static bool bytes_unspell(struct piece *text, struct buffer *scratch, struct error *error)
{
    buffer_truncate(scratch, 0);
    char *bytes = buffer_extend(scratch, text->size);
    if (!bytes)
        return error_no_memory(error);
    size_t size = 0;
    for (size_t at = 0; at < text->size; at += character_size(text->bytes[at])) {
        int byte = byte_unspell(character_at(text->bytes + at));
        if (byte < 0)
            return true;
        bytes[size++] = (char)byte;
    }
    *text = (struct piece){.bytes = bytes, .size = size};
    return true;
}

static bool is_fallback(struct piece text)
{
    return text.size == 6 && memcmp(text.bytes, "<0x", 3) == 0 && text.bytes[5] == '>' &&
           strspn(text.bytes + 3, "0123456789ABCDEFabcdef") == 2;
}

static bool token_decode(struct decoder *decoder, struct token *token, struct piece text,
                         struct error *error)
{
    if (decoder->has[COMPONENT_BYTE_LEVEL] && !bytes_unspell(&text, &decoder->scratch.text, error))
        return false;
    if (decoder->has[COMPONENT_REPLACE] &&
        !transform_rewrite(&decoder->replace, &text, &decoder->scratch, error))
        return false;
    char byte;
    token->is_byte = decoder->has[COMPONENT_BYTE_FALLBACK] && is_fallback(text);
    if (token->is_byte) {
        byte = (char)strtoul(text.bytes + 3, NULL, 16);
        text = (struct piece){.bytes = &byte, .size = 1};
    }
    token->bytes = arena_copy(decoder->arena, text.bytes, text.size);
    token->size = (uint32_t)text.size;
    return token->bytes || error_no_memory(error);
}

bool decoder_load(const json_t *components, struct vocabulary *vocabulary,
                  const struct added_tokens *added, bool *strips_first_space, struct arena *arena,
                  struct error *error)
{
    if (!components)
        return error_set(error, TROUPE_UNSUPPORTED,
                         "there is none, so tokens cannot be turned back into text");
    struct decoder decoder = {
        .last_component = -1,
        .scratch = marked_text_empty(arena->allocator),
        .arena = arena,
    };
    bool loaded = components_visit(components, "decoders", component_visit, &decoder, error);
    for (uint32_t id = 0; loaded && id < vocabulary->count; id++) {
        struct token *token = &vocabulary->tokens[id];
        struct piece spelling = {.bytes = token->spelling, .size = token->spelling_size};
        if (token->spelling && !token->is_added)
            loaded = token_decode(&decoder, token, spelling, error);
    }
    for (size_t i = 0; loaded && i < added->count; i++) {
        const struct added_token *token = &added->list[i];
        loaded = token_decode(&decoder, &vocabulary->tokens[token->id], token->pattern, error);
    }
    marked_text_free(&decoder.scratch);
    *strips_first_space = decoder.has[COMPONENT_STRIP];
    return loaded;
}
