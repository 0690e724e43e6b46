/* Applies the transforms that rewrite text. */
#include "text/tokenizer/transforms.h"

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/nfc.h"

static bool prepend_applies(const struct transform *transform, struct piece text)
{
    bool is_present = text.size >= transform->content.size &&
                      memcmp(text.bytes, transform->content.bytes, transform->content.size) == 0;
    return !(transform->unless_present && is_present) && (text.is_first || !transform->only_first);
}

static void replace_append(const struct transform *transform, struct piece text,
                           struct marked_text *out)
{
    const char *found;
    while ((found =
                memmem(text.bytes, text.size, transform->pattern.bytes, transform->pattern.size))) {
        size_t start = (size_t)(found - text.bytes);
        size_t end = start + transform->pattern.size;
        piece_append(piece_slice(text, 0, start), out);
        piece_substitute(piece_slice(text, start, end), transform->content.bytes,
                         transform->content.size, out);
        text = piece_slice(text, end, text.size);
    }
    piece_append(text, out);
}

/* Only pre-tokenizers spell bytes, and by then the from_caller marks are no longer needed. */
static void bytes_spell(struct piece text, struct buffer *out)
{
    char *spelt = buffer_extend(out, 2 * text.size);
    if (!spelt)
        return;
    for (size_t i = 0; i < text.size; i++) {
        int32_t code = byte_spell((uint8_t)text.bytes[i]);
        if (code >= 0x80)
            *spelt++ = (char)(0xC0 | code >> 6);
        *spelt++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    buffer_truncate(out, (size_t)(spelt - out->bytes));
}

bool transform_rewrite(const struct transform *transform, struct piece *text,
                       struct marked_text *scratch, struct error *error)
{
    if (text->size == 0 ||
        (transform->kind == TRANSFORM_PREPEND && !prepend_applies(transform, *text)))
        return true;
    buffer_truncate(&scratch->text, 0);
    buffer_truncate(&scratch->from_caller, 0);
    if (transform->kind == TRANSFORM_PREPEND) {
        piece_substitute(piece_slice(*text, 0, 0), transform->content.bytes,
                         transform->content.size, scratch);
        piece_append(*text, scratch);
    } else if (transform->kind == TRANSFORM_REPLACE) {
        replace_append(transform, *text, scratch);
    } else if (transform->kind == TRANSFORM_NFC) {
        nfc_append(*text, scratch);
    } else {
        bytes_spell(*text, &scratch->text);
    }
    if (marked_text_has_failed(scratch))
        return error_no_memory(error);
    text->bytes = scratch->text.bytes;
    text->size = scratch->text.size;
    if (text->from_caller)
        text->from_caller = scratch->from_caller.bytes;
    return true;
}

bool transforms_normalize(const struct transforms *transforms, struct piece *text,
                          struct transforms_scratch *scratch, struct error *error)
{
    for (size_t i = 0; i < transforms->count; i++) {
        if (!transform_rewrite(&transforms->list[i], text, &scratch->outputs[i], error))
            return false;
    }
    return true;
}

void transforms_scratch_init(struct transforms_scratch *scratch, const troupe_allocator *allocator)
{
    for (size_t i = 0; i < TRANSFORMS_MAX; i++)
        scratch->outputs[i] = marked_text_empty(allocator);
}

void transforms_scratch_free(struct transforms_scratch *scratch)
{
    for (size_t i = 0; i < TRANSFORMS_MAX; i++)
        marked_text_free(&scratch->outputs[i]);
}
