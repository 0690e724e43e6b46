/* Compares bytes. */
#include "text/reply/calls/cursor.h"

#include <string.h>

#include "runtime/integer.h"

enum {
    MAX_SPACE_BYTES = 64, /* in one piece of markup */
};

bool byte_is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

bool text_is_blank(const char *text)
{
    return !text || text[strspn(text, SPACE)] == '\0';
}

bool cursor_skip_space(struct cursor *cursor)
{
    while (cursor->at < cursor->size && byte_is_space(cursor->text[cursor->at]))
        cursor->at++;
    return cursor->at < cursor->size;
}

enum match cursor_take(struct cursor *cursor, const char *bytes, size_t size)
{
    size_t known_size = MIN(size, cursor->size - cursor->at);
    if (memcmp(cursor->text + cursor->at, bytes, known_size) != 0)
        return MATCH_NO;
    if (known_size < size)
        return MATCH_MAYBE;
    cursor->at += size;
    return MATCH_YES;
}

enum match cursor_take_markup(struct cursor *cursor, const char *markup)
{
    size_t at = cursor->at;
    size_t space_size = 0;
    for (const char *next = markup; *next; next++) {
        if (byte_is_space(*next))
            continue;
        bool allows_space = next == markup || byte_is_among(next[-1], SPACE ">[](){},") ||
                            byte_is_among(*next, "<[](){}");
        for (; allows_space && at < cursor->size && byte_is_space(cursor->text[at]); at++) {
            if (++space_size > MAX_SPACE_BYTES)
                return MATCH_NO;
        }
        if (at == cursor->size)
            return MATCH_MAYBE;
        if (cursor->text[at++] != *next)
            return MATCH_NO;
    }
    cursor->at = at;
    return MATCH_YES;
}
