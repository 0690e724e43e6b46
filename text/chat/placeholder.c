/* Copies the prompt once, and replaces the placeholders on the way. */
#include "text/chat/placeholder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

bool placeholder_key_draw(struct placeholder_key *key, struct error *error)
{
    if (key->text[0])
        return true;
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        return error_errno(error, errno, "drawing random bytes");
    snprintf(key->text, sizeof key->text, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return true;
}

void placeholder_append(struct buffer *text, const struct placeholder_key *key,
                        enum placeholder_kind kind)
{
    buffer_append(text, key->text, strlen(key->text));
    buffer_append(text, &(char){(char)('0' + kind)}, 1);
}

static void replacement_append(struct marked_text *out, int kind, const struct call_format *format,
                               struct marked_text *tool_listing)
{
    const char *const texts[] = {format->start,      format->before_first, format->between,
                                 format->after_last, format->id_start,     format->name_end};
    if (kind >= 0 && kind < PLACEHOLDER_TOOLS && texts[kind])
        marked_text_append_markup(out, texts[kind]);
    if (kind == PLACEHOLDER_TOOLS && tool_listing->text.size > 0) {
        marked_text_copy(out, tool_listing, 0, tool_listing->text.size);
        marked_text_free(tool_listing);
    }
}

bool placeholders_expand(struct marked_text *prompt, const struct placeholder_key *key,
                         const struct call_format *format, struct marked_text *tool_listing,
                         struct error *error)
{
    size_t size = strlen(key->text);
    if (size == 0 || prompt->text.size == 0)
        return true;
    const char *text = prompt->text.bytes;
    size_t last = prompt->text.size - 1; /* a key is followed by its digit */
    struct marked_text expanded = marked_text_empty(prompt->text.allocator);
    size_t at = 0;
    for (const char *found; at < last && (found = memmem(text + at, last - at, key->text, size));) {
        marked_text_copy(&expanded, prompt, at, (size_t)(found - text));
        replacement_append(&expanded, found[size] - '0', format, tool_listing);
        at = (size_t)(found - text) + size + 1;
    }
    marked_text_copy(&expanded, prompt, at, prompt->text.size);
    marked_text_free(prompt);
    *prompt = expanded;
    return !marked_text_has_failed(prompt) || error_no_memory(error);
}
