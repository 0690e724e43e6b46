/* Allocation for the program. Unlike the library, it exits with a message when the heap is spent,
 * so nothing here returns NULL. */
#pragma once

#include <stdarg.h>

#include "cli/base/failure.h"

/* Passes on what an allocator returned. */
__attribute__((returns_nonnull)) void *heap_check(void *pointer);
__attribute__((returns_nonnull)) void *heap_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) PRINTF_LIKE(1) char *heap_format(const char *format, ...);

/* jemalloc's, which a build with sanitizers goes without. */
__attribute__((weak)) int mallctl(const char *name, void *value, size_t *size, void *new_value,
                                  size_t new_size);

/* A growable run of bytes, which also serves as an array of any one type. All zeros is empty. */
struct buffer {
    char *bytes; /* NULL until the first append, which adds a NUL after them */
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

/* Frees a string when its variable leaves scope: `SCOPED char *path = heap_format(...);` */
#define SCOPED __attribute__((cleanup(heap_free_string)))
void heap_free_string(char **string);
