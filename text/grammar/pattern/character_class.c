/* As in ECMAScript, \d and \w are ASCII. */
#include "text/grammar/pattern/character_class.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/integer.h"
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

enum {
    LAST_FOLDED = 0x2000, /* case is ignored up to here, which covers Latin, Greek and Cyrillic */
    EFFORT_PER_CATEGORY = LAST_CHARACTER / 16,
};

struct reader {
    struct grammar_builder *builder;
    const char *at;
    unsigned flags;
};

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

/* The class of the general categories whose names start with the `size` letters. */
static uint32_t category_class(struct grammar_builder *builder, const char *name, size_t size)
{
    struct interner *known = &builder->shared_nodes[SHARED_CATEGORY];
    uint32_t next = known->count;
    uint32_t number;
    if (!builder_intern(builder, known, name, size, &number))
        return CLASS_NONE;
    if (number != next || !builder_spend(builder, EFFORT_PER_CATEGORY))
        return interner_entry(known, number)->value;
    struct buffer set = builder_buffer(builder);
    for (uint32_t first = 0, end = 0; first <= LAST_CHARACTER; first = ++end) {
        while (end <= LAST_CHARACTER &&
               strncmp(utf8proc_category_string((int32_t)end), name, size) == 0)
            end++;
        if (end > first)
            buffer_append(&set, &(struct characters){first, end - 1}, sizeof(struct characters));
    }
    interner_entry(known, number)->value = class_of(builder, &set);
    buffer_free(&set);
    return interner_entry(known, number)->value;
}

/* Reads \p{Lu}, \pL and the like. */
static bool category_read(struct reader *r, struct buffer *set)
{
    if (r->at[0] != '\\' || (r->at[1] != 'p' && r->at[1] != 'P'))
        return false;
    bool has_braces = r->at[2] == '{';
    const char *name = r->at + 2 + has_braces;
    size_t size = has_braces ? strcspn(name, "}") : strnlen(name, 1);
    if (size < 1 || size > 2 || (has_braces && !name[size]))
        return false;
    struct class_ranges ranges = class_ranges(r->builder, category_class(r->builder, name, size));
    if (!ranges.count || !builder_spend(r->builder, ranges.count))
        return false;
    struct buffer listed = builder_buffer(r->builder);
    buffer_append(&listed, ranges.list, ranges.count * sizeof *ranges.list);
    set_add(set, &listed, r->at[1] == 'P');
    r->at = name + size + has_braces;
    return true;
}

static bool hex_read(const char **at, size_t digits, uint32_t *character)
{
    char text[12] = {0};
    if (digits < 1 || digits > 8 || strspn(*at, "0123456789abcdefABCDEF") < digits)
        return false;
    *character = (uint32_t)strtoul(memcpy(text, *at, digits), NULL, 16);
    *at += digits;
    return *character <= LAST_CHARACTER;
}

/* Reads what follows \x, \u or \U. A surrogate pair is one character. */
static bool code_read(const char **at, uint32_t letter, uint32_t *character)
{
    if (**at == '{') {
        ++*at;
        return hex_read(at, strcspn(*at, "}"), character) && *(*at)++ == '}';
    }
    if (!hex_read(at, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, character))
        return false;
    const char *next = *at + (strncmp(*at, "\\u", 2) == 0 ? 2 : 0);
    uint32_t low;
    if (*character >> 10 == 0xD800 >> 10 && next > *at && hex_read(&next, 4, &low) &&
        low >> 10 == 0xDC00 >> 10) {
        *character = 0x10000 + ((*character & 0x3FF) << 10 | (low & 0x3FF));
        *at = next;
    }
    return true;
}

static bool single_read(const char **at, uint32_t *character)
{
    static const char letters[] = "fnrtv0";
    bool is_escaped = **at == '\\';
    *at += is_escaped;
    if (**at == '\0')
        return false;
    *character = character_take(at);
    if (!is_escaped || *character > 'z' || !isalnum((int)*character))
        return true;
    if (strchr("xuU", (int)*character))
        return code_read(at, *character, character);
    if (*character == 'c' && (uint8_t) * *at <= 'z' && isalpha(**at)) {
        *character = character_take(at) % 32;
        return true;
    }
    const char *letter = strchr(letters, (int)*character);
    if (letter)
        *character = (uint32_t) "\f\n\r\t\v"[letter - letters];
    return letter && (*letter != '0' || !isdigit((uint8_t) * *at));
}

static void other_cases_add(struct reader *r, struct characters range, struct buffer *set)
{
    for (int32_t each = (int32_t)range.first;
         each <= (int32_t)MIN(range.last, LAST_FOLDED) && builder_spend(r->builder, 1); each++) {
        int32_t other = utf8proc_islower(each) ? utf8proc_toupper(each) : utf8proc_tolower(each);
        if (other != each)
            buffer_append(set, &(struct characters){other, other}, sizeof range);
    }
}

/* A hyphen before a shorthand, as in [a-\d], makes no range. */
static bool is_at_range(const char *at)
{
    return at[0] == '-' && at[1] != ']' && !(at[1] == '\\' && at[2] && strchr("dDwWsS", at[2]));
}

static bool member_read(struct reader *r, struct buffer *set, bool takes_range)
{
    if (shorthand_read(&r->at, set) || category_read(r, set))
        return true;
    struct characters range;
    if (!single_read(&r->at, &range.first))
        return false;
    range.last = range.first;
    if (takes_range && is_at_range(r->at)) {
        r->at++;
        if (!single_read(&r->at, &range.last) || range.last < range.first)
            return false;
    }
    buffer_append(set, &range, sizeof range);
    if (r->flags & PATTERN_IGNORES_CASE)
        other_cases_add(r, range, set);
    return true;
}

/* POSIX's [:alpha:] means different things in different dialects, and is not read. */
static bool is_at_posix_class(const char *at)
{
    size_t size = strncmp(at, "[:", 2) == 0 ? strspn(at + 2, "abcdefghilmnoprstuwx") : 0;
    return size > 0 && strncmp(at + 2 + size, ":]", 2) == 0;
}

/* A "]" at the start of a class is a member in Python, and ends the class in ECMAScript. It is read
 * as a member if another "]" would otherwise be left over, and in "[][]". */
static bool is_at_bracket_member(const char *at)
{
    return at[0] == ']' && (at[1 + strcspn(at + 1, "[]")] == ']' || strncmp(at, "][]", 3) == 0);
}

static bool set_read(struct reader *r, struct buffer *set)
{
    if (*r->at == '.') {
        pairs_add(set, r->flags & PATTERN_DOT_TAKES_ALL ? "" : LINE_ENDS, true);
        r->at++;
        return true;
    }
    if (*r->at != '[')
        return member_read(r, set, false);
    bool is_inverse = *++r->at == '^';
    struct buffer members = builder_buffer(r->builder);
    r->at += is_inverse;
    bool is_read = !is_at_bracket_member(r->at) || member_read(r, &members, true);
    while (is_read && *r->at != ']')
        is_read = !is_at_posix_class(r->at) && member_read(r, &members, true);
    set_add(set, &members, is_inverse);
    r->at += is_read;
    return is_read;
}

const char *character_class_read(struct grammar_builder *builder, const char *at, unsigned flags,
                                 uint32_t *class)
{
    struct reader r = {builder, at, flags};
    struct buffer set = builder_buffer(builder);
    bool is_read = set_read(&r, &set);
    *class = class_of(builder, &set);
    buffer_free(&set);
    return is_read ? r.at : NULL;
}
