/* Turns ranges of code points into ranges of UTF-8's bytes. */
#include "text/grammar/characters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/integer.h"

static int characters_compare(const void *a, const void *b)
{
    return (int)((const struct characters *)a)->first - (int)((const struct characters *)b)->first;
}

void characters_add_inverse(struct buffer *set, struct buffer *others)
{
    struct characters *ranges = (struct characters *)others->bytes;
    size_t count = others->size / sizeof *ranges;
    if (count)
        qsort(ranges, count, sizeof *ranges, characters_compare);
    uint32_t next = 0;
    for (size_t i = 0; i <= count; i++) {
        uint32_t end = i < count ? ranges[i].first : LAST_CHARACTER + 1;
        if (next < end)
            buffer_append(set, &(struct characters){next, end - 1}, sizeof *ranges);
        next = i < count ? MAX(next, ranges[i].last + 1) : next;
    }
    set->failed |= others->failed;
}

/* Where a range must be cut so that each byte of it can vary by itself; 0 if nowhere. All of it
 * has one length in UTF-8. */
static uint32_t range_cut(uint32_t first, uint32_t last)
{
    for (uint32_t tail = 0x3F; last >= 0x80 && (first & ~tail) != (last & ~tail);
         tail = tail << 6 | 0x3F) {
        if (first & tail)
            return (first | tail) + 1;
        if ((last & tail) != tail)
            return last & ~tail;
    }
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): it is cut at most twice for each byte */
static void range_spell(struct draft *draft, uint32_t from, uint32_t first, uint32_t last)
{
    uint32_t cut = range_cut(first, last);
    if (cut) {
        range_spell(draft, from, first, cut - 1);
        range_spell(draft, from, cut, last);
        return;
    }
    uint8_t low[4];
    uint8_t high[4];
    utf8proc_ssize_t size = utf8proc_encode_char((int32_t)first, low);
    utf8proc_encode_char((int32_t)last, high);
    for (utf8proc_ssize_t i = 0; i < size; i++) {
        uint32_t to = i + 1 < size ? draft_node(draft) : GRAMMAR_END;
        draft_bytes(draft, from, to, low[i], high[i]);
        from = to;
    }
}

static void plain_spell(struct draft *draft, uint32_t rule, struct characters range)
{
    static const struct characters plain[] = {
        {' ', '"' - 1},  {'"' + 1, '\\' - 1}, {'\\' + 1, 0x7F},          {0x80, 0x7FF},
        {0x800, 0xD7FF}, {0xE000, 0xFFFF},    {0x10000, LAST_CHARACTER},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        uint32_t first = MAX(range.first, plain[i].first);
        uint32_t last = MIN(range.last, plain[i].last);
        if (first <= last)
            range_spell(draft, rule, first, last);
    }
}

/* After the backslash. */
static void escape_spell(struct draft *draft, uint32_t from, uint32_t character)
{
    static const char named[] = "\"\\\b\f\n\r\t";
    const char *found = strchr(named, (int)character);
    char text[8] = {0};
    if (found)
        text[0] = "\"\\bfnrt"[found - named];
    else if (character < ' ')
        snprintf(text, sizeof text, "u%04x", character);
    if (text[0])
        draft_skip(draft, draft_then_text(draft, from, text), GRAMMAR_END);
}

uint32_t characters_rule(struct draft *draft, const struct buffer *set)
{
    const struct characters *ranges = (const struct characters *)set->bytes;
    uint32_t rule = draft_node(draft);
    uint32_t escaped = draft_then_text(draft, rule, "\\");
    for (size_t i = 0; i < set->size / sizeof *ranges; i++) {
        plain_spell(draft, rule, ranges[i]);
        for (uint32_t each = MAX(ranges[i].first, 1); each <= MIN(ranges[i].last, '\\'); each++)
            escape_spell(draft, escaped, each);
    }
    draft->edges.failed |= set->failed;
    return rule;
}

/* `digits` lists pairs of a lowest and a highest. */
static void digits_add(struct draft *draft, uint32_t from, uint32_t to, const char *digits)
{
    for (; *digits; digits += 2)
        draft_bytes(draft, from, to, (uint8_t)digits[0], (uint8_t)digits[1]);
}

uint32_t characters_rule_for_any(struct draft *draft)
{
    uint32_t rule = draft_node(draft);
    plain_spell(draft, rule, (struct characters){0, LAST_CHARACTER});
    uint32_t escaped = draft_then_text(draft, rule, "\\");
    digits_add(draft, escaped, GRAMMAR_END, "\"\"\\\\//bbffnnrrtt");

    uint32_t left[4] = {GRAMMAR_END}; /* by how many digits are still to come, all of them free */
    for (int i = 1; i < 4; i++) {
        left[i] = draft_node(draft);
        digits_add(draft, left[i], left[i - 1], "09afAF");
    }
    uint32_t zeros = draft_then_text(draft, escaped, "u");
    uint32_t below_surrogates = draft_node(draft);
    digits_add(draft, zeros, below_surrogates, "ddDD");
    digits_add(draft, below_surrogates, left[2], "07");
    digits_add(draft, zeros, left[3], "19acefACEF");
    for (int i = 2; i >= 0; i--) {
        zeros = draft_then_text(draft, zeros, "0");
        digits_add(draft, zeros, left[i], "19afAF");
    }
    return rule;
}
