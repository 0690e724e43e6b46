/* Where the parts of a parsed request stood in its body, so that an error of the library can name
 * them as the client did. */
#pragma once

#include "cli/base/buffer.h"

/* Empty when zeroed. */
struct origins {
    const char *form; /* the field that asked for a schema, choices or a regex; or NULL */
    /* For a body that was translated: a phrase for each element of the chat's list, such as
     * "input[3]", with a NUL after each. */
    struct buffer messages;
    struct buffer tools;
};

PRINTF_LIKE(2) void origin_add(struct buffer *list, const char *format, ...);
/* NULL if the list has no such element. */
const char *origin_at(const struct buffer *list, size_t index);
size_t origins_bytes(const struct origins *origins);
void origins_free(struct origins *origins);
