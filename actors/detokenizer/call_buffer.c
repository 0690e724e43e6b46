/* Scans each piece of a call's arguments once, to find their end. */
#include "actors/detokenizer/call_buffer.h"

#include <string.h>

static void arguments_add(struct call_buffer *calls, troupe_part part)
{
    struct buffer *strings = &calls->strings;
    bool is_open = strings->size > calls->whole_size;
    if (!is_open || !buffer_append(strings, part.text, part.text_size))
        return;
    size_t start = calls->whole_size;
    if (!json_scan_value(&calls->scan, strings->bytes + start, strings->size - start))
        return;
    buffer_truncate(strings, start + calls->scan.at);
    if (!buffer_append(strings, "", 1))
        return;
    calls->whole_size = strings->size;
    calls->whole_count++;
}

void call_buffer_add(struct call_buffer *calls, troupe_part part)
{
    if (part.kind == TROUPE_PART_ARGUMENTS) {
        arguments_add(calls, part);
        return;
    }
    buffer_truncate(&calls->strings, calls->whole_size);
    if (part.kind != TROUPE_PART_CALL)
        return;
    buffer_append(&calls->strings, part.call_id, strlen(part.call_id) + 1);
    buffer_append(&calls->strings, part.text, part.text_size + 1);
    calls->scan = (struct json_scan){.at = calls->strings.size - calls->whole_size};
}

void call_buffer_clear(struct call_buffer *calls)
{
    if (calls->whole_count == 0)
        return;
    size_t open_size = calls->strings.size - calls->whole_size;
    memmove(calls->strings.bytes, calls->strings.bytes + calls->whole_size, open_size);
    buffer_truncate(&calls->strings, open_size);
    calls->whole_size = calls->whole_count = 0;
}

static const char *string_take(char **next)
{
    const char *string = *next;
    *next += strlen(string) + 1;
    return string;
}

void call_buffer_copy_out(const struct call_buffer *calls, troupe_tool_call *out, char **next)
{
    if (calls->whole_count)
        memcpy(*next, calls->strings.bytes, calls->whole_size);
    for (size_t i = 0; i < calls->whole_count; i++) {
        out[i].id = string_take(next);
        out[i].name = string_take(next);
        out[i].arguments = string_take(next);
    }
}
