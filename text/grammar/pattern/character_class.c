/* As in ECMAScript, \d and \w are ASCII. */
#include "text/grammar/pattern/character_class.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "text/grammar/pattern/characters.h"
#include "text/tokenizer/piece.h"

/* Each string lists ranges, as pairs of a first and a last character. */
#define LINE_ENDS "\n\n\r\r\u2028\u2029"
#define DIGITS "09"
#define WORD "09AZ__az"
#define SPACE                                                                                    \
    "\t\r  "                                                                                     \
    "\u00A0\u00A0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F\u205F\u205F\u3000\u3000\uFEFF" \
    "\uFEFF"

static uint32_t character_take(const char **at)
{
    uint32_t character = (uint32_t)character_at(*at);
    *at += character_size(**at);
    return character;
}

static void set_add(struct buffer *set, struct buffer *more, bool is_inverse)
{
    if (is_inverse)
        characters_add_inverse(set, more);
    else
        buffer_append(set, more->bytes, more->size);
    set->failed |= more->failed;
    buffer_free(more);
}

static void pairs_add(struct buffer *set, const char *pairs, bool is_inverse)
{
    struct buffer listed = {.allocator = set->allocator};
    while (*pairs) {
        struct characters range = {.first = character_take(&pairs)};
        range.last = character_take(&pairs);
        buffer_append(&listed, &range, sizeof range);
    }
    set_add(set, &listed, is_inverse);
}

static bool shorthand_read(const char **at, struct buffer *set)
{
    int letter = **at == '\\' ? (uint8_t)(*at)[1] : 0;
    if (!letter || !strchr("dDwWsS", letter))
        return false;
    const char *pairs = strchr("dD", letter) ? DIGITS : strchr("wW", letter) ? WORD : SPACE;
    pairs_add(set, pairs, letter < 'a');
    *at += 2;
    return true;
}

static bool hex_read(const char **at, size_t digits, uint32_t *character)
{
    char text[8] = {0};
    if (strspn(*at, "0123456789abcdefABCDEF") < digits)
        return false;
    *character = (uint32_t)strtoul(memcpy(text, *at, digits), NULL, 16);
    *at += digits;
    return true;
}

static bool single_read(const char **at, uint32_t *character)
{
    static const char letters[] = "fnrtv";
    bool is_escaped = **at == '\\';
    *at += is_escaped;
    if (**at == '\0')
        return false;
    *character = character_take(at);
    if (!is_escaped || *character > 'z' || !isalnum((int)*character))
        return true;
    if (*character == 'x' || *character == 'u')
        return hex_read(at, *character == 'x' ? 2 : 4, character);
    const char *letter = strchr(letters, (int)*character);
    if (letter)
        *character = (uint32_t) "\f\n\r\t\v"[letter - letters];
    return letter;
}

static bool member_read(const char **at, struct buffer *set, bool takes_range)
{
    if (shorthand_read(at, set))
        return true;
    struct characters range;
    if (!single_read(at, &range.first))
        return false;
    range.last = range.first;
    if (takes_range && **at == '-' && (*at)[1] != ']') {
        ++*at;
        if (!single_read(at, &range.last) || range.last < range.first)
            return false;
    }
    buffer_append(set, &range, sizeof range);
    return true;
}

const char *character_class_read(const char *at, struct buffer *set)
{
    if (*at == '.') {
        pairs_add(set, LINE_ENDS, true);
        return at + 1;
    }
    if (*at != '[')
        return member_read(&at, set, false) ? at : NULL;
    bool is_inverse = *++at == '^';
    struct buffer members = {.allocator = set->allocator};
    bool is_read = true;
    for (at += is_inverse; is_read && *at != ']';)
        is_read = member_read(&at, &members, true);
    set_add(set, &members, is_inverse);
    return is_read ? at + 1 : NULL;
}
