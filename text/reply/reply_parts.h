/* A growing list of a reply's parts, in order. Text that is added after a part of the same kind
 * joins that part, and empty text adds none. */
#pragma once

#include "runtime/buffer.h"

struct reply_parts {
    struct buffer spans;   /* where each part is in `strings` */
    struct buffer strings; /* each part's text, after its id if it is a call; all end in NUL */
};

struct reply_parts reply_parts_empty(const troupe_allocator *allocator);
void reply_parts_free(struct reply_parts *parts);

/* Copies the part, whose text needs no NUL. Only a CALL has a call_id. */
void reply_parts_add(struct reply_parts *parts, troupe_part part);
/* Keeps the first `count` parts. */
void reply_parts_truncate(struct reply_parts *parts, size_t count);

size_t reply_parts_count(const struct reply_parts *parts);
/* Its strings are valid until the list changes. */
troupe_part reply_parts_get(const struct reply_parts *parts, size_t index);

/* Whether memory has run out. The list then holds the parts from before that. */
static inline bool reply_parts_has_failed(const struct reply_parts *parts)
{
    return parts->spans.failed || parts->strings.failed;
}
