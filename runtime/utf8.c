/* Validates UTF-8 with utf8proc, after a fast check for ASCII. */
#include "runtime/utf8.h"

#include <utf8proc.h>

size_t utf8_valid_prefix(const char *text, size_t size)
{
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    size_t at = 0;
    while (at < size) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t width = 1;
        if (bytes[at] >= 0x80)
            width = utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(size - at), &code_point);
        if (width < 0)
            break;
        at += (size_t)width;
    }
    return at;
}
