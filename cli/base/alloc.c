/* Allocates memory, or exits. */
#include "cli/base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *alloc_check(void *pointer)
{
    if (!pointer) {
        fputs("troupe: error: out of host memory\n", stderr);
        _exit(EXIT_FAILURE);
    }
    return pointer;
}

void *alloc_zeroed(size_t count, size_t size)
{
    return alloc_check(calloc(count ? count : 1, size));
}

static char *format_arguments(const char *format, va_list arguments)
{
    char *string;
    return alloc_check(vasprintf(&string, format, arguments) < 0 ? NULL : string);
}

char *alloc_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *string = format_arguments(format, arguments);
    va_end(arguments);
    return string;
}

void alloc_free_string(char **string)
{
    free(*string);
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        buffer->capacity = needed + needed / 2;
        buffer->bytes = alloc_check(realloc(buffer->bytes, buffer->capacity));
    }
    if (size)
        memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_vformat(struct buffer *buffer, const char *format, va_list arguments)
{
    char brief[256]; /* avoids an allocation for each number in a reply */
    va_list copy;
    va_copy(copy, arguments);
    size_t size = (size_t)vsnprintf(brief, sizeof brief, format, copy);
    va_end(copy);
    SCOPED char *longer = size < sizeof brief ? NULL : format_arguments(format, arguments);
    buffer_append(buffer, longer ? longer : brief, size);
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(buffer, format, arguments);
    va_end(arguments);
}

void buffer_remove(struct buffer *buffer, size_t offset, size_t size)
{
    if (!size)
        return;
    buffer->size -= size;
    memmove(buffer->bytes + offset, buffer->bytes + offset + size, buffer->size - offset + 1);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
