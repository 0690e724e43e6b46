/* Copies the prompt once, in order, and inserts the texts on the way. */
#include "text/chat/call_text.h"

#include <string.h>

enum {
    MAX_LEAD_BYTES = 128, /* bytes between the marker and the call's name, such as [{"name": " */
};

/* Finds the template's own marker just before a call's name. */
static bool marker_find(const struct marked_text *prompt, const char *marker, size_t call_offset,
                        size_t *offset)
{
    size_t size = strlen(marker);
    for (size_t lead = 0; lead <= MAX_LEAD_BYTES && lead + size <= call_offset; lead++) {
        *offset = call_offset - lead - size;
        if (memcmp(prompt->text.bytes + *offset, marker, size) == 0 &&
            !memchr(prompt->from_caller.bytes + *offset, true, size))
            return true;
    }
    return false;
}

bool call_text_restore(const json_t *messages, const struct call_format *format,
                       struct marked_text *prompt, struct buffer *omitted, struct error *error)
{
    if (!format->start)
        return true;
    struct chat_part *parts = (struct chat_part *)omitted->bytes;
    struct marked_text restored = marked_text_empty(prompt->text.allocator);
    size_t count = omitted->size / sizeof *parts;
    size_t left_count = 0;
    size_t copied_size = 0;
    for (size_t i = 0, offset; i < count; i++) {
        if (!marker_find(prompt, format->start, parts[i].call_offset, &offset) ||
            offset < copied_size) {
            parts[left_count++] = parts[i];
            continue;
        }
        marked_text_copy(&restored, prompt, copied_size, offset);
        const json_t *text = json_object_get(json_array_get(messages, parts[i].index), "content");
        marked_text_append(&restored, json_string_value(text), json_string_length(text), true);
        marked_text_append_markup(&restored, call_format_gap(format));
        copied_size = offset;
    }
    if (left_count == count)
        return true;
    marked_text_copy(&restored, prompt, copied_size, prompt->text.size);
    buffer_truncate(omitted, left_count * sizeof *parts);
    marked_text_free(prompt);
    *prompt = restored;
    return !marked_text_has_failed(prompt) || error_no_memory(error);
}
