/* The steps that rewrite text. */
#include "text/tokenizer/steps.h"

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/nfc.h"

static bool prepend_applies(const struct step *step, struct piece text)
{
    bool is_present = text.size >= step->content.size &&
                      memcmp(text.bytes, step->content.bytes, step->content.size) == 0;
    return !(step->unless_present && is_present) && (text.is_first || !step->only_first);
}

static void replace_append(const struct step *step, struct piece text, struct marked_text *out)
{
    const char *found;
    while ((found = memmem(text.bytes, text.size, step->pattern.bytes, step->pattern.size))) {
        size_t start = (size_t)(found - text.bytes);
        size_t end = start + step->pattern.size;
        piece_append(piece_slice(text, 0, start), out);
        piece_substitute(piece_slice(text, start, end), step->content.bytes, step->content.size,
                         out);
        text = piece_slice(text, end, text.size);
    }
    piece_append(text, out);
}

/* Only pre-tokenizers do this, and by then nobody needs the marks. */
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

bool step_rewrite(const struct step *step, struct piece *text, struct marked_text *scratch,
                  struct error *error)
{
    if (text->size == 0 || (step->kind == STEP_PREPEND && !prepend_applies(step, *text)))
        return true;
    buffer_truncate(&scratch->text, 0);
    buffer_truncate(&scratch->from_caller, 0);
    if (step->kind == STEP_PREPEND) {
        piece_substitute(piece_slice(*text, 0, 0), step->content.bytes, step->content.size,
                         scratch);
        piece_append(*text, scratch);
    } else if (step->kind == STEP_REPLACE) {
        replace_append(step, *text, scratch);
    } else if (step->kind == STEP_NFC) {
        nfc_append(*text, scratch);
    } else {
        bytes_spell(*text, &scratch->text);
    }
    if (scratch->text.failed || scratch->from_caller.failed)
        return error_no_memory(error);
    text->bytes = scratch->text.bytes;
    text->size = scratch->text.size;
    if (text->from_caller)
        text->from_caller = scratch->from_caller.bytes;
    return true;
}

bool steps_normalize(const struct steps *steps, struct piece *text, struct steps_scratch *scratch,
                     struct error *error)
{
    for (size_t i = 0; i < steps->count; i++) {
        if (!step_rewrite(&steps->list[i], text, &scratch->outputs[i], error))
            return false;
    }
    return true;
}

void steps_scratch_init(struct steps_scratch *scratch, const troupe_allocator *allocator)
{
    for (size_t i = 0; i < STEPS_MAX; i++)
        scratch->outputs[i] = marked_text_empty(allocator);
}

void steps_scratch_free(struct steps_scratch *scratch)
{
    for (size_t i = 0; i < STEPS_MAX; i++)
        marked_text_free(&scratch->outputs[i]);
}
