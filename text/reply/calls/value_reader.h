/* Turns one value into JSON as its text arrives. JSON passes through as it was written, so that no
 * number is rounded. It also reads Python's literals, bare keys and words, commas before a closing
 * bracket, control characters in strings, and strings in a model's own quotes.
 * Always: the output is the start of valid JSON, and does not depend on how the text was cut. */
#pragma once

#include "runtime/buffer.h"
#include "text/reply/calls/cursor.h"
#include "text/reply/reply_markup.h"

enum value_state {
    VALUE_START,
    VALUE_KEY,
    VALUE_COLON,
    VALUE_STRING,
    VALUE_WORD,
    VALUE_AFTER,
};

struct value_reader {
    const struct call_format *format;
    enum value_state state;
    struct buffer closers; /* the closing bracket of each open array and object */
    const char *quote;     /* ends the open string */
    bool is_raw;           /* the open string has no escapes */
    bool is_key;           /* the open string or word is a key */
    size_t word_start;
    size_t comma_at;    /* a comma that is not yet written, or 0 */
    unsigned kind;      /* the whole value's json_kind, or 0 until that is known */
    bool has_bare_word; /* a value was a word with no meaning in JSON, and became a string */
};

struct value_reader value_reader_new(const struct call_format *format,
                                     const troupe_allocator *allocator);
void value_reader_free(struct value_reader *reader);
/* Starts on another value. */
void value_reader_reset(struct value_reader *reader);

/* Appends to `json` and moves the cursor, whose text may only grow between calls. MATCH_YES means
 * that the value is whole, and MATCH_NO that the cursor is at a byte that cannot come next. */
enum match value_reader_advance(struct value_reader *reader, struct cursor *cursor,
                                struct buffer *json);
/* Completes the JSON of a value that is not whole. */
void value_reader_close(struct value_reader *reader, struct buffer *json);

/* Appends text as it is written between the quotes of a JSON string. */
void json_escaped_append(struct buffer *json, const char *text, size_t size);
