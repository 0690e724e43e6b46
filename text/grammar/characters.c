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
static void range_spell(struct sketch *sketch, uint32_t from, uint32_t first, uint32_t last)
{
    uint32_t cut = range_cut(first, last);
    if (cut) {
        range_spell(sketch, from, first, cut - 1);
        range_spell(sketch, from, cut, last);
        return;
    }
    uint8_t low[4];
    uint8_t high[4];
    utf8proc_ssize_t size = utf8proc_encode_char((int32_t)first, low);
    utf8proc_encode_char((int32_t)last, high);
    for (utf8proc_ssize_t i = 0; i < size; i++) {
        uint32_t to = i + 1 < size ? sketch_node(sketch) : GRAMMAR_END;
        sketch_bytes(sketch, from, to, low[i], high[i]);
        from = to;
    }
}

static void plain_spell(struct sketch *sketch, uint32_t rule, struct characters range)
{
    static const struct characters plain[] = {
        {' ', '"' - 1},  {'"' + 1, '\\' - 1}, {'\\' + 1, 0x7F},          {0x80, 0x7FF},
        {0x800, 0xD7FF}, {0xE000, 0xFFFF},    {0x10000, LAST_CHARACTER},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        uint32_t first = MAX(range.first, plain[i].first);
        uint32_t last = MIN(range.last, plain[i].last);
        if (first <= last)
            range_spell(sketch, rule, first, last);
    }
}

/* After the backslash. */
static void escape_spell(struct sketch *sketch, uint32_t from, uint32_t character)
{
    static const char named[] = "\"\\\b\f\n\r\t";
    const char *found = strchr(named, (int)character);
    char text[8] = {0};
    if (found)
        text[0] = "\"\\bfnrt"[found - named];
    else if (character < ' ')
        snprintf(text, sizeof text, "u%04x", character);
    if (text[0])
        sketch_skip(sketch, sketch_then_text(sketch, from, text), GRAMMAR_END);
}

uint32_t characters_rule(struct sketch *sketch, const struct buffer *set)
{
    const struct characters *ranges = (const struct characters *)set->bytes;
    uint32_t rule = sketch_node(sketch);
    uint32_t escaped = sketch_then_text(sketch, rule, "\\");
    for (size_t i = 0; i < set->size / sizeof *ranges; i++) {
        plain_spell(sketch, rule, ranges[i]);
        for (uint32_t each = MAX(ranges[i].first, 1); each <= MIN(ranges[i].last, '\\'); each++)
            escape_spell(sketch, escaped, each);
    }
    sketch->edges.failed |= set->failed;
    return rule;
}

/* `digits` lists pairs of a lowest and a highest. */
static void digits_add(struct sketch *sketch, uint32_t from, uint32_t to, const char *digits)
{
    for (; *digits; digits += 2)
        sketch_bytes(sketch, from, to, (uint8_t)digits[0], (uint8_t)digits[1]);
}

uint32_t characters_rule_for_any(struct sketch *sketch)
{
    uint32_t rule = sketch_node(sketch);
    plain_spell(sketch, rule, (struct characters){0, LAST_CHARACTER});
    uint32_t escaped = sketch_then_text(sketch, rule, "\\");
    digits_add(sketch, escaped, GRAMMAR_END, "\"\"\\\\//bbffnnrrtt");

    uint32_t left[4] = {GRAMMAR_END}; /* by how many digits are still to come, all of them free */
    for (int i = 1; i < 4; i++) {
        left[i] = sketch_node(sketch);
        digits_add(sketch, left[i], left[i - 1], "09afAF");
    }
    uint32_t zeros = sketch_then_text(sketch, escaped, "u");
    uint32_t below_surrogates = sketch_node(sketch);
    digits_add(sketch, zeros, below_surrogates, "ddDD");
    digits_add(sketch, below_surrogates, left[2], "07");
    digits_add(sketch, zeros, left[3], "19acefACEF");
    for (int i = 2; i >= 0; i--) {
        zeros = sketch_then_text(sketch, zeros, "0");
        digits_add(sketch, zeros, left[i], "19afAF");
    }
    return rule;
}
