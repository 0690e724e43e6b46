/* A byte buffer that doubles. */
#include "runtime/buffer.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"

void *buffer_extend(struct buffer *buffer, size_t size)
{
    buffer->failed |= size > PTRDIFF_MAX - buffer->size;
    if (buffer->failed)
        return NULL;
    size_t needed = buffer->size + size + 1;
    if (needed > buffer->capacity) {
        size_t capacity = MAX(needed, MAX(2 * buffer->capacity, 64));
        char *bytes = allocator_resize(buffer->allocator, buffer->bytes, capacity, 1);
        if (!bytes) {
            buffer->failed = true;
            return NULL;
        }
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
    return buffer->bytes + buffer->size - size;
}

bool buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    void *tail = buffer_extend(buffer, size);
    if (tail && size)
        memcpy(tail, bytes, size);
    return tail != NULL;
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    if (size < buffer->size) {
        buffer->size = size;
        buffer->bytes[size] = '\0';
    }
}

void *buffer_copy_out(const struct buffer *buffer, char **next)
{
    char *copy = *next;
    if (buffer->size)
        memcpy(copy, buffer->bytes, buffer->size);
    *next += buffer->size;
    return copy;
}

void buffer_free(struct buffer *buffer)
{
    allocator_free(buffer->allocator, buffer->bytes);
    *buffer = (struct buffer){.allocator = buffer->allocator};
}
