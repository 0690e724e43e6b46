/* A growable array of bytes, which also serves as an array of any one type. */
#pragma once

#include "cli/base/alloc.h"

/* Empty when zeroed. */
struct buffer {
    char *bytes; /* NULL until the first append; always followed by a NUL */
    size_t size;
    size_t capacity;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
PRINTF_LIKE(2) void buffer_format(struct buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vformat(struct buffer *buffer, const char *format,
                                                          va_list arguments);
void buffer_remove(struct buffer *buffer, size_t offset, size_t size);
/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
