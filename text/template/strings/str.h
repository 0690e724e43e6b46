/* Strings as a template sees them: immutable, valid UTF-8, and marked with where each byte came
 * from. New text is made only by slicing a string or by concatenating strings. Both preserve the
 * marks, so no operation can lose them. Offsets count bytes. */
#pragma once

#include <string.h>

#include "runtime/integer.h"
#include "text/template/sandbox.h"

#define STR_NOT_FOUND SIZE_MAX

/* The arguments for a "%.*s" that quotes a string in an error. */
#define STR_QUOTE(s) (int)MIN((s).size, 60), (s).bytes

/* Where a byte came from. Marks above these two name a part of the chat: see chat_parts.h. */
enum {
    MARK_TEMPLATE,
    MARK_CALLER,
};

/* Bytes with one mark, from `start` up to the next run's start. */
struct mark_run {
    uint32_t start;
    uint32_t mark;
};

struct str {
    const char *bytes;           /* never NULL; no NUL follows */
    const struct mark_run *runs; /* the runs of the text that this is a slice of, or NULL */
    size_t size;
    uint32_t run_count;
    union {
        uint32_t offset; /* with runs: where `bytes` lies in that text */
        uint32_t mark;   /* without runs: the mark of every byte */
    };
};

static inline struct str str_marked(const char *text, uint32_t mark)
{
    return (struct str){.bytes = text, .size = strlen(text), .mark = mark};
}

static inline struct str str_of(const char *text)
{
    return str_marked(text, MARK_TEMPLATE);
}

static inline struct str str_cut(struct str s, size_t start, size_t end)
{
    s.bytes += start;
    s.size = end - start;
    if (s.runs)
        s.offset += (uint32_t)start;
    return s;
}

static inline struct str str_from(struct str s, size_t start)
{
    return str_cut(s, start, s.size);
}

uint32_t str_mark(struct str s, size_t at);
/* Whether any byte is the caller's. */
bool str_has_mark(struct str s);
/* The size of the run of bytes at the start of `s` that all have the same mark. */
size_t str_run_size(struct str s);

static inline bool str_starts_with(struct str s, struct str prefix)
{
    return s.size >= prefix.size && memcmp(s.bytes, prefix.bytes, prefix.size) == 0;
}

static inline bool str_ends_with(struct str s, struct str suffix)
{
    return s.size >= suffix.size && str_starts_with(str_from(s, s.size - suffix.size), suffix);
}

static inline bool str_equals(struct str a, struct str b)
{
    return a.size == b.size && str_starts_with(a, b);
}

static inline bool str_is(struct str s, const char *text)
{
    return str_equals(s, str_of(text));
}

/* The byte at `at`, or NUL past the end. */
static inline char str_peek(struct str s, size_t at)
{
    return at < s.size ? s.bytes[at] : '\0';
}

/* Whether the byte at `at` is one of `set`. */
static inline bool str_peek_in(struct str s, size_t at, const char *set)
{
    return str_peek(s, at) && strchr(set, s.bytes[at]);
}

/* Return the character that starts, or ends, at *at, and move *at over it. */
int32_t str_next(struct str s, size_t *at);
int32_t str_previous(struct str s, size_t *at);

/* The length in characters. */
size_t str_length(struct sandbox *box, struct str s);
/* Where character `index` starts; the size if there are not that many. */
size_t str_offset(struct sandbox *box, struct str s, size_t index);

size_t str_find(struct sandbox *box, struct str s, struct str needle);
size_t str_find_last(struct sandbox *box, struct str s, struct str needle);

/* Remove the leading or trailing characters that are in `set`, or white space if `set` is NULL. */
struct str str_strip_left(struct sandbox *box, struct str s, const struct str *set);
struct str str_strip_right(struct sandbox *box, struct str s, const struct str *set);
struct str str_strip(struct sandbox *box, struct str s, const struct str *set);

/* Builds a string. Text that it has already written stays valid and unchanged as it grows. */
struct writer {
    struct sandbox *box; /* the only field to set before use */
    char *bytes;
    size_t size;
    size_t capacity;
    struct mark_run *runs;
    uint32_t run_count;
    uint32_t run_capacity;
};

/* Makes room for `count` more pieces of `size` bytes. */
void writer_reserve(struct writer *out, size_t count, size_t size);
void writer_add(struct writer *out, struct str s);
void writer_add_text(struct writer *out, const char *text, uint32_t mark);
void writer_add_character(struct writer *out, int32_t character, uint32_t mark);
/* A negative count adds nothing. */
void writer_repeat(struct writer *out, struct str s, int64_t count);
struct str writer_str(const struct writer *out);
