/* Keeps each list of phrases in one buffer. */
#include "cli/api/origins.h"

#include <stdarg.h>
#include <string.h>

void origin_add(struct buffer *list, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vformat(list, format, arguments);
    va_end(arguments);
    buffer_append(list, "", 1);
}

const char *origin_at(const struct buffer *list, size_t index)
{
    size_t at = 0;
    for (; index > 0 && at < list->size; index--)
        at += strlen(list->bytes + at) + 1;
    return at < list->size ? list->bytes + at : NULL;
}

size_t origins_bytes(const struct origins *origins)
{
    return origins->messages.capacity + origins->tools.capacity;
}

void origins_free(struct origins *origins)
{
    buffer_free(&origins->messages);
    buffer_free(&origins->tools);
}
