/* Keeps all the parts' strings in one buffer. */
#include "text/reply/reply_parts.h"

#include <string.h>

struct part_span {
    troupe_part_kind kind;
    size_t start; /* of the id, or else the text */
    size_t text_start;
    size_t text_size;
};

struct reply_parts reply_parts_empty(const troupe_allocator *allocator)
{
    return (struct reply_parts){.spans.allocator = allocator, .strings.allocator = allocator};
}

void reply_parts_free(struct reply_parts *parts)
{
    buffer_free(&parts->spans);
    buffer_free(&parts->strings);
}

size_t reply_parts_count(const struct reply_parts *parts)
{
    return parts->spans.size / sizeof(struct part_span);
}

static struct part_span *span_at(const struct reply_parts *parts, size_t index)
{
    return (struct part_span *)parts->spans.bytes + index;
}

/* The buffer's own NUL ends the last part, so that part can grow in place. */
void reply_parts_add(struct reply_parts *parts, troupe_part part)
{
    if (part.text_size == 0 || reply_parts_has_failed(parts))
        return;
    struct buffer *strings = &parts->strings;
    size_t count = reply_parts_count(parts);
    if (count > 0 && part.kind != TROUPE_PART_CALL &&
        span_at(parts, count - 1)->kind == part.kind) {
        if (buffer_append(strings, part.text, part.text_size))
            span_at(parts, count - 1)->text_size += part.text_size;
        return;
    }
    if (count > 0)
        buffer_append(strings, "", 1);
    struct part_span span = {part.kind, .start = strings->size, .text_size = part.text_size};
    if (part.kind == TROUPE_PART_CALL)
        buffer_append(strings, part.call_id, strlen(part.call_id) + 1);
    span.text_start = strings->size;
    if (buffer_append(strings, part.text, part.text_size))
        buffer_append(&parts->spans, &span, sizeof span);
}

void reply_parts_truncate(struct reply_parts *parts, size_t count)
{
    if (count >= reply_parts_count(parts))
        return;
    buffer_truncate(&parts->strings, count ? span_at(parts, count)->start - 1 : 0);
    buffer_truncate(&parts->spans, count * sizeof(struct part_span));
}

troupe_part reply_parts_get(const struct reply_parts *parts, size_t index)
{
    const struct part_span *span = span_at(parts, index);
    const char *strings = parts->strings.bytes;
    return (troupe_part){span->kind, strings + span->text_start, span->text_size,
                         span->kind == TROUPE_PART_CALL ? strings + span->start : NULL};
}
