/* A position in text that is still arriving, and the matching of markup there. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SPACE " \t\r\n"

/* The order matters: the better of two results is the greater. */
enum match {
    MATCH_NO,
    MATCH_MAYBE, /* the text ends too soon to tell */
    MATCH_YES,
};

struct cursor {
    const char *text;
    size_t size;
    size_t at;
    bool is_end; /* no more text will come */
};

static inline bool byte_is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* An ASCII letter or digit, in any locale. */
static inline bool byte_is_alphanumeric(char byte)
{
    return (byte >= '0' && byte <= '9') || ((byte | ' ') >= 'a' && (byte | ' ') <= 'z');
}

bool byte_is_among(char byte, const char *bytes);
/* True for NULL too. */
bool text_is_blank(const char *text);

/* Returns whether any text is left. */
bool cursor_skip_space(struct cursor *cursor);
/* Matches these bytes exactly, and moves past them on MATCH_YES. */
enum match cursor_take(struct cursor *cursor, const char *bytes, size_t size);
/* As cursor_take, but whitespace before and between the markup's tags and brackets may differ.
 * Whitespace after it is left. Blank markup always matches. It reads a bounded amount of text. */
enum match cursor_take_markup(struct cursor *cursor, const char *markup);
