/* Reads, searches and writes marked strings. */
#include "text/template/strings/str.h"

#include <utf8proc.h>

#include "runtime/byte_size.h"
#include "text/template/strings/letters.h"

static bool byte_starts_character(char byte)
{
    return (byte & 0xC0) != 0x80;
}

/* The run that holds the byte at `at`, for a string that has runs. */
static const struct mark_run *run_find(struct str s, size_t at)
{
    uint32_t low = 0;
    for (uint32_t high = s.run_count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        if (s.runs[middle].start <= s.offset + at)
            low = middle;
        else
            high = middle;
    }
    return &s.runs[low];
}

uint32_t str_mark(struct str s, size_t at)
{
    return s.runs ? run_find(s, at)->mark : s.mark;
}

size_t str_run_size(struct str s)
{
    const struct mark_run *next = s.runs ? run_find(s, 0) + 1 : NULL;
    return next && next < s.runs + s.run_count ? MIN(next->start - s.offset, s.size) : s.size;
}

/* Neighbouring runs have different marks, so a string with two runs includes the caller's bytes. */
bool str_has_mark(struct str s)
{
    if (!s.runs)
        return s.mark != MARK_TEMPLATE;
    return s.size > 0 && (str_mark(s, 0) != MARK_TEMPLATE || str_run_size(s) < s.size);
}

int32_t str_next(struct str s, size_t *at)
{
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)s.bytes + *at;
    int32_t character = *bytes;
    *at += character < 0x80 ? 1 : utf8proc_iterate(bytes, s.size - *at, &character);
    return character;
}

int32_t str_previous(struct str s, size_t *at)
{
    do
        --*at;
    while (!byte_starts_character(s.bytes[*at]));
    size_t start = *at;
    return str_next(s, &start);
}

size_t str_length(struct sandbox *box, struct str s)
{
    sandbox_spend_scan(box, s.size);
    size_t length = 0;
    for (size_t at = 0; at < s.size; at++)
        length += byte_starts_character(s.bytes[at]);
    return length;
}

size_t str_offset(struct sandbox *box, struct str s, size_t index)
{
    size_t at = 0;
    for (size_t seen = 0; at < s.size; at++) {
        seen += byte_starts_character(s.bytes[at]);
        if (seen > index)
            break;
    }
    sandbox_spend_scan(box, at);
    return at;
}

size_t str_find(struct sandbox *box, struct str s, struct str needle)
{
    const char *found = memmem(s.bytes, s.size, needle.bytes, needle.size);
    sandbox_spend_scan(box, found ? found - s.bytes + needle.size : s.size);
    return found ? (size_t)(found - s.bytes) : STR_NOT_FOUND;
}

size_t str_find_last(struct sandbox *box, struct str s, struct str needle)
{
    for (size_t end = s.size + 1; end-- > needle.size;) {
        sandbox_spend_scan(box, needle.size);
        if (str_ends_with(str_cut(s, 0, end), needle))
            return end - needle.size;
    }
    return STR_NOT_FOUND;
}

static bool character_is_in(struct sandbox *box, struct str character, const struct str *set)
{
    if (set)
        return str_find(box, *set, character) != STR_NOT_FOUND;
    sandbox_spend(box, 1);
    return letter_is_space(str_next(character, &(size_t){0}));
}

struct str str_strip_left(struct sandbox *box, struct str s, const struct str *set)
{
    while (s.size) {
        size_t end = 0;
        str_next(s, &end);
        if (!character_is_in(box, str_cut(s, 0, end), set))
            break;
        s = str_from(s, end);
    }
    return s;
}

struct str str_strip_right(struct sandbox *box, struct str s, const struct str *set)
{
    while (s.size) {
        size_t start = s.size;
        str_previous(s, &start);
        if (!character_is_in(box, str_from(s, start), set))
            break;
        s.size = start;
    }
    return s;
}

struct str str_strip(struct sandbox *box, struct str s, const struct str *set)
{
    return str_strip_right(box, str_strip_left(box, s, set), set);
}

void writer_reserve(struct writer *out, size_t count, size_t size)
{
    size_t more;
    if (__builtin_mul_overflow(count, size, &more) || more > SANDBOX_MAX_TEXT_BYTES - out->size)
        sandbox_fail(out->box, "over the limit of %s of text. Shorten the chat",
                     byte_size(SANDBOX_MAX_TEXT_BYTES).text);
    sandbox_limit_check(out->box, out->size + more, 1);
    if (out->size + more <= out->capacity)
        return;

    size_t doubled = MIN(MAX(2 * out->capacity, 32), SANDBOX_MAX_TEXT_BYTES);
    size_t capacity = MAX(out->size + more, doubled);
    out->bytes = sandbox_grow(out->box, out->bytes, out->size, capacity, 1);
    out->capacity = capacity;
}

static void run_add(struct writer *out, size_t start, uint32_t mark)
{
    if (out->run_count && out->runs[out->run_count - 1].mark == mark)
        return;
    if (out->run_count == out->run_capacity) {
        out->run_capacity = MAX(2 * out->run_capacity, 4);
        out->runs =
            sandbox_grow(out->box, out->runs, out->run_count, out->run_capacity, sizeof *out->runs);
    }
    out->runs[out->run_count++] = (struct mark_run){(uint32_t)start, mark};
}

static void runs_copy(struct writer *out, struct str s)
{
    const struct mark_run *run = run_find(s, 0);
    run_add(out, out->size, run->mark);
    for (run++; run < s.runs + s.run_count && run->start < s.offset + s.size; run++)
        run_add(out, out->size + run->start - s.offset, run->mark);
}

void writer_add(struct writer *out, struct str s)
{
    if (s.size == 0)
        return;
    writer_reserve(out, 1, s.size);
    memcpy(out->bytes + out->size, s.bytes, s.size);
    if (s.runs)
        runs_copy(out, s);
    else
        run_add(out, out->size, s.mark);
    out->size += s.size;
}

void writer_add_text(struct writer *out, const char *text, uint32_t mark)
{
    writer_add(out, str_marked(text, mark));
}

void writer_add_character(struct writer *out, int32_t character, uint32_t mark)
{
    char bytes[4];
    size_t size = utf8proc_encode_char(character, (utf8proc_uint8_t *)bytes);
    writer_add(out, (struct str){.bytes = bytes, .size = size, .mark = mark});
}

void writer_repeat(struct writer *out, struct str s, int64_t count)
{
    if (count <= 0 || s.size == 0)
        return;
    writer_reserve(out, count, s.size);
    while (count--)
        writer_add(out, s);
}

struct str writer_str(const struct writer *out)
{
    if (out->size == 0)
        return str_of("");
    return (struct str){
        .bytes = out->bytes, .runs = out->runs, .size = out->size, .run_count = out->run_count};
}
