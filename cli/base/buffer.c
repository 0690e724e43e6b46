/* Grows a buffer by half again whenever it is full. */
#include "cli/base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
    SCOPED char *longer = size < sizeof brief ? NULL : alloc_vformat(format, arguments);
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
