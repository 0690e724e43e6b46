/* Turns ranges of code points into ranges of UTF-8's bytes, and of the digits of JSON's escapes. */
#include "text/grammar/pattern/characters.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "runtime/integer.h"

enum {
    FIRST_HIGH_SURROGATE = 0xD800,
    FIRST_LOW_SURROGATE = 0xDC00,
    LAST_SURROGATE = 0xDFFF,
    FIRST_PAIRED = 0x10000,
};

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

static bool range_clip(struct characters range, struct characters within, struct characters *part)
{
    *part = (struct characters){MAX(range.first, within.first), MIN(range.last, within.last)};
    return part->first <= part->last;
}

/* ---- Classes ---- */

static uint32_t class_intern(struct grammar_builder *builder, const struct characters *ranges,
                             size_t count)
{
    uint32_t number;
    bool is_made = count && builder_intern(builder, &builder->classes, ranges,
                                           count * sizeof *ranges, &number);
    return is_made ? number + 1 : CLASS_NONE;
}

uint32_t class_of(struct grammar_builder *builder, struct buffer *set)
{
    struct characters *ranges = (struct characters *)set->bytes;
    size_t count = BUFFER_COUNT(set, struct characters);
    builder->edges.failed |= set->failed;
    if (!count || !builder_spend(builder, count))
        return CLASS_NONE;
    qsort(ranges, count, sizeof *ranges, characters_compare);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (ranges[i].first > ranges[kept - 1].last + 1)
            ranges[kept++] = ranges[i];
        else
            ranges[kept - 1].last = MAX(ranges[kept - 1].last, ranges[i].last);
    }
    return class_intern(builder, ranges, kept);
}

uint32_t class_of_range(struct grammar_builder *builder, uint32_t first, uint32_t last)
{
    return class_intern(builder, &(struct characters){first, last}, 1);
}

struct class_ranges class_ranges(const struct grammar_builder *builder, uint32_t class)
{
    if (class == CLASS_NONE)
        return (struct class_ranges){0};
    const struct interned *entry = interner_entry(&builder->classes, class - 1);
    return (struct class_ranges){entry->key, entry->size / sizeof(struct characters)};
}

uint32_t class_intersection(struct grammar_builder *builder, uint32_t a, uint32_t b)
{
    struct class_ranges x = class_ranges(builder, a);
    struct class_ranges y = class_ranges(builder, b);
    if (!builder_spend(builder, 1 + (x.count + y.count) / 16))
        return CLASS_NONE;
    if (a == b)
        return a;
    struct buffer both = builder_buffer(builder);
    for (size_t i = 0, j = 0; i < x.count && j < y.count;) {
        struct characters part;
        if (range_clip(x.list[i], y.list[j], &part))
            builder_append(builder, &both, &part, sizeof part);
        if (x.list[i].last < y.list[j].last)
            i++;
        else
            j++;
    }
    uint32_t class = class_intern(builder, (struct characters *)both.bytes,
                                  BUFFER_COUNT(&both, struct characters));
    buffer_free(&both);
    return class;
}

static int character_locate(const void *character, const void *range)
{
    uint32_t wanted = *(const uint32_t *)character;
    const struct characters *within = range;
    return (wanted > within->last) - (wanted < within->first);
}

bool class_has(const struct grammar_builder *builder, uint32_t class, uint32_t character)
{
    struct class_ranges ranges = class_ranges(builder, class);
    return ranges.count &&
           bsearch(&character, ranges.list, ranges.count, sizeof *ranges.list, character_locate);
}

/* ---- Spelling ---- */

/* Where a range must be split so that each group of `bits` bits can vary independently; 0 if no
 * split is needed. */
static uint32_t range_cut(struct characters range, uint32_t bits)
{
    uint32_t group = (1U << bits) - 1;
    for (uint32_t tail = group; (range.first & ~tail) != (range.last & ~tail);
         tail = tail << bits | group) {
        if (range.first & tail)
            return (range.first | tail) + 1;
        if ((range.last & tail) != tail)
            return range.last & ~tail;
    }
    return 0;
}

/* NOLINTBEGIN(misc-no-recursion): a range is cut at most twice for each byte or digit */

/* Every character in the range must have the same length in UTF-8. */
static void bytes_spell(struct grammar_builder *builder, uint32_t from, struct characters range)
{
    uint32_t cut = range.last >= 0x80 ? range_cut(range, 6) : 0;
    if (cut) {
        bytes_spell(builder, from, (struct characters){range.first, cut - 1});
        bytes_spell(builder, from, (struct characters){cut, range.last});
        return;
    }
    uint8_t low[4];
    uint8_t high[4];
    utf8proc_ssize_t size = utf8proc_encode_char((int32_t)range.first, low);
    utf8proc_encode_char((int32_t)range.last, high);
    uint32_t to = GRAMMAR_END;
    for (utf8proc_ssize_t i = size - 1; i > 0; i--)
        to = builder_before_bytes(builder, to, low[i], high[i]);
    builder_bytes(builder, from, to, low[0], high[0]);
}

static void hex_digits_add(struct grammar_builder *builder, uint32_t from, uint32_t to,
                           uint32_t low, uint32_t high)
{
    if (low < 10)
        builder_bytes(builder, from, to, '0' + low, '0' + MIN(high, 9));
    for (const char *ten = "aA"; *ten && high >= 10; ten++)
        builder_bytes(builder, from, to, *ten + MAX(low, 10) - 10, *ten + high - 10);
}

static void hex_spell(struct grammar_builder *builder, uint32_t from, uint32_t to,
                      struct characters range)
{
    uint32_t cut = range_cut(range, 4);
    if (cut) {
        hex_spell(builder, from, to, (struct characters){range.first, cut - 1});
        hex_spell(builder, from, to, (struct characters){cut, range.last});
        return;
    }
    for (int shift = 0; shift < 12; shift += 4) {
        uint32_t key[] = {to, range.first >> shift & 15, range.last >> shift & 15};
        if (builder_shared_node(builder, SHARED_HEX_DIGIT, key, sizeof key, &to))
            hex_digits_add(builder, to, key[0], key[1], key[2]);
    }
    hex_digits_add(builder, from, to, range.first >> 12, range.last >> 12);
}

/* The range counts from FIRST_PAIRED. */
static void pair_spell(struct grammar_builder *builder, uint32_t from, struct characters range)
{
    uint32_t cut = range_cut(range, 10);
    if (cut) {
        pair_spell(builder, from, (struct characters){range.first, cut - 1});
        pair_spell(builder, from, (struct characters){cut, range.last});
        return;
    }
    struct characters high = {FIRST_HIGH_SURROGATE + (range.first >> 10),
                              FIRST_HIGH_SURROGATE + (range.last >> 10)};
    struct characters low = {FIRST_LOW_SURROGATE + (range.first & 0x3FF),
                             FIRST_LOW_SURROGATE + (range.last & 0x3FF)};
    uint32_t between;
    if (builder_shared_node(builder, SHARED_LOW_SURROGATE, &low, sizeof low, &between))
        hex_spell(builder, builder_then_text(builder, between, "\\u"), GRAMMAR_END, low);
    hex_spell(builder, from, between, high);
}
/* NOLINTEND(misc-no-recursion) */

static void raw_spell(struct grammar_builder *builder, uint32_t from, struct characters range)
{
    static const struct characters by_size[] = {
        {1, 0x7F}, {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, LAST_CHARACTER}};
    struct characters part;
    for (size_t i = 0; i < COUNT_OF(by_size); i++) {
        if (range_clip(range, by_size[i], &part))
            bytes_spell(builder, from, part);
    }
}

/* The nodes of one rule: at its start, after a backslash, and after "\u". */
struct spellings {
    uint32_t plain;
    uint32_t escaped;
    uint32_t coded;
    bool codes_ascii;
    char quote;
    bool has_raw_line_ends;
};

static void range_spell(struct grammar_builder *builder, struct spellings at,
                        struct characters range)
{
    const struct characters plain[] = {
        {' ', at.quote - 1}, {at.quote + 1, '\\' - 1}, {'\\' + 1, LAST_CHARACTER}};
    static const char named[] = "'\"\\/\b\f\n\r\t";
    struct characters part;
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        if (range_clip(range, plain[i], &part))
            raw_spell(builder, at.plain, part);
    }
    for (const char *raw = at.has_raw_line_ends ? "\t\n\r" : ""; *raw; raw++) {
        if (range_clip(range, (struct characters){*raw, *raw}, &part))
            raw_spell(builder, at.plain, part);
    }
    for (size_t i = at.quote != '\''; named[i]; i++) {
        uint8_t letter = (uint8_t) "'\"\\/bfnrt"[i];
        if ((uint8_t)named[i] >= range.first && (uint8_t)named[i] <= range.last)
            builder_bytes(builder, at.escaped, GRAMMAR_END, letter, letter);
    }
    const struct characters coded[] = {
        {1, at.codes_ascii ? '~' : ' ' - 1},
        {'~' + 1, FIRST_HIGH_SURROGATE - 1},
        {LAST_SURROGATE + 1, FIRST_PAIRED - 1},
    };
    for (size_t i = 0; i < COUNT_OF(coded); i++) {
        if (range_clip(range, coded[i], &part))
            hex_spell(builder, at.coded, GRAMMAR_END, part);
    }
    if (range_clip(range, (struct characters){FIRST_PAIRED, LAST_CHARACTER}, &part))
        pair_spell(builder, at.coded,
                   (struct characters){part.first - FIRST_PAIRED, part.last - FIRST_PAIRED});
}

static uint32_t class_rule(struct grammar_builder *builder, uint32_t class, enum spelling spelling)
{
    struct class_ranges ranges = class_ranges(builder, class);
    struct spellings at = {.codes_ascii = ranges.list[ranges.count - 1].last == LAST_CHARACTER,
                           .quote = spelling_quote(spelling),
                           .has_raw_line_ends = spelling == SPELLING_LAX_JSON};
    uint32_t key[] = {class, spelling};
    if (!builder_shared_node(builder, SHARED_CLASS, key, sizeof key, &at.plain))
        return at.plain;
    if (spelling != SPELLING_RAW) {
        at.escaped = builder_then_text(builder, at.plain, "\\");
        at.coded = builder_then_text(builder, at.escaped, "u");
    }
    for (size_t i = 0; i < ranges.count && !builder_has_failed(builder); i++) {
        if (spelling != SPELLING_RAW)
            range_spell(builder, at, ranges.list[i]);
        else
            raw_spell(builder, at.plain, ranges.list[i]);
    }
    return at.plain;
}

bool class_is_spelt(const struct grammar_builder *builder, uint32_t class)
{
    struct class_ranges ranges = class_ranges(builder, class);
    for (size_t i = 0; i < ranges.count; i++) {
        struct characters range = ranges.list[i];
        if (range.last > 0 && (range.first < FIRST_HIGH_SURROGATE || range.last > LAST_SURROGATE))
            return true;
    }
    return false;
}

/* Whether the character is one byte that needs no escape, and has no short one. */
static bool is_plain(uint32_t character)
{
    return character >= ' ' && character <= '~' && !strchr("'\"\\/", (int)character);
}

void class_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t class,
               enum spelling spelling)
{
    struct class_ranges ranges = class_ranges(builder, class);
    if (ranges.count == 1 && ranges.list->first == ranges.list->last &&
        is_plain(ranges.list->first))
        builder_bytes(builder, from, to, (uint8_t)ranges.list->first, (uint8_t)ranges.list->first);
    else if (ranges.count)
        builder_call(builder, from, to, class_rule(builder, class, spelling));
}

void character_add(struct grammar_builder *builder, uint32_t from, uint32_t to, uint32_t character,
                   enum spelling spelling)
{
    if (is_plain(character))
        builder_bytes(builder, from, to, (uint8_t)character, (uint8_t)character);
    else if (character == 0)
        builder_skip(builder, builder_then_text(builder, from, "\\u0000"), to);
    else
        class_add(builder, from, to, class_of_range(builder, character, character), spelling);
}
