/* A growable array of bytes, which also serves as an array of any one type. Failure is remembered
 * and later appends do nothing, so a writer can check `failed` once. */
#pragma once

#include <troupe.h>

struct buffer {
    const troupe_allocator *allocator; /* the only field to set before use */
    char *bytes;                       /* NULL until the first append; always followed by a NUL */
    size_t size;
    size_t capacity;
    bool failed;
};

/* Adds `size` bytes for the caller to fill and returns them; NULL on failure. */
void *buffer_extend(struct buffer *buffer, size_t size);
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_truncate(struct buffer *buffer, size_t size);
/* Copies the bytes to `*next`, advances `*next` past them, and returns the copy. */
void *buffer_copy_out(const struct buffer *buffer, char **next);
/* Leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);
