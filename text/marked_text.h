/* Text that records which of its bytes the caller supplied. A chat template's own bytes may spell a
 * control token, but a spelling that includes even one of the caller's bytes is ordinary text. */
#pragma once

#include <string.h>

#include "runtime/buffer.h"

struct marked_text {
    struct buffer text;
    struct buffer from_caller; /* a 0 or 1 for each byte of text */
};

static inline struct marked_text marked_text_empty(const troupe_allocator *allocator)
{
    return (struct marked_text){{.allocator = allocator}, {.allocator = allocator}};
}

/* A text to read, of which no byte is the caller's. It owns nothing. */
static inline struct marked_text marked_text_view(const char *bytes, size_t size)
{
    return (struct marked_text){.text = {.bytes = (char *)bytes, .size = size}};
}

static inline void marked_text_free(struct marked_text *marked)
{
    buffer_free(&marked->text);
    buffer_free(&marked->from_caller);
}

/* Appends the bytes from `start` to `end` of `marked`, with their marks. */
static inline void marked_text_copy(struct marked_text *out, const struct marked_text *marked,
                                    size_t start, size_t end)
{
    buffer_append(&out->text, marked->text.bytes + start, end - start);
    buffer_append(&out->from_caller, marked->from_caller.bytes + start, end - start);
}

static inline void marked_text_append(struct marked_text *out, const char *bytes, size_t size,
                                      bool is_callers)
{
    buffer_append(&out->text, bytes, size);
    char *marks = buffer_extend(&out->from_caller, size);
    if (marks)
        memset(marks, is_callers, size);
}

/* Appends text that is not the caller's, and so may spell control tokens. */
static inline void marked_text_append_markup(struct marked_text *out, const char *markup)
{
    marked_text_append(out, markup, strlen(markup), false);
}

static inline bool marked_text_has_failed(const struct marked_text *marked)
{
    return marked->text.failed || marked->from_caller.failed;
}
