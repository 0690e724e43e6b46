/* A state machine. Each state's function returns MATCH_YES once it has consumed something. */
#include "text/reply/calls/value_reader.h"

#include <stdio.h>
#include <string.h>

#include "text/grammar/schema/kinds.h"
#include "text/grammar/schema/quoting.h"

#define DIGITS "0123456789"

struct value_reader value_reader_new(const struct call_format *format,
                                     const troupe_allocator *allocator)
{
    return (struct value_reader){format, .closers.allocator = allocator};
}

void value_reader_free(struct value_reader *r)
{
    buffer_free(&r->closers);
}

void value_reader_reset(struct value_reader *r)
{
    buffer_truncate(&r->closers, 0);
    *r = (struct value_reader){r->format, .closers = r->closers};
}

static void text_append(struct buffer *json, const char *text)
{
    buffer_append(json, text, strlen(text));
}

static void code_append(struct buffer *json, unsigned code)
{
    char escape[sizeof "\\u0000"];
    snprintf(escape, sizeof escape, "\\u%04x", code & 0xFFFF);
    text_append(json, escape);
}

void json_escaped_append(struct buffer *json, const char *text, size_t size)
{
    static const char escaped[] = "\"\\\n\r\t";
    for (size_t i = 0; i < size; i++) {
        if (byte_is_among(text[i], escaped))
            buffer_append(json, (char[]){'\\', "\"\\nrt"[strchr(escaped, text[i]) - escaped]}, 2);
        else if ((uint8_t)text[i] < ' ')
            code_append(json, (uint8_t)text[i]);
        else
            buffer_append(json, text + i, 1);
    }
}

/* NUL outside all brackets. */
static char closer_of(const struct value_reader *r)
{
    return r->closers.size ? r->closers.bytes[r->closers.size - 1] : '\0';
}

static enum match state_enter(struct value_reader *r, enum value_state state)
{
    r->state = state;
    return MATCH_YES;
}

/* ---- Strings ---- */

/* Takes `prefix` and then `digit_count` hexadecimal digits. */
static enum match code_take(struct cursor *cursor, const char *prefix, int digit_count,
                            unsigned *code)
{
    struct cursor after = *cursor;
    enum match match = cursor_take(&after, prefix, strlen(prefix));
    *code = 0;
    for (int i = 0; match == MATCH_YES && i < digit_count; i++) {
        if (after.at == after.size)
            return MATCH_MAYBE;
        char digit = after.text[after.at++];
        if (!byte_is_among(digit, DIGITS "abcdefABCDEF"))
            return MATCH_NO;
        *code = *code * 16 + (unsigned)(digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10);
    }
    if (match == MATCH_YES)
        *cursor = after;
    return match;
}

/* Half of a surrogate pair becomes U+FFFD, since many JSON parsers refuse it. */
static enum match unicode_escape_read(struct cursor *cursor, struct buffer *json)
{
    struct cursor after = *cursor;
    unsigned code;
    enum match match = code_take(&after, "\\u", 4, &code);
    if (match != MATCH_YES)
        return match;
    bool is_whole = (code & 0xF800) != 0xD800;
    if ((code & 0xFC00) == 0xD800) {
        struct cursor pair = after;
        match = code_take(&pair, "\\u", 4, &code);
        if (match == MATCH_MAYBE)
            return match;
        is_whole = match == MATCH_YES && (code & 0xFC00) == 0xDC00;
        after = is_whole ? pair : after;
    }
    if (is_whole)
        buffer_append(json, cursor->text + cursor->at, after.at - cursor->at);
    else
        code_append(json, 0xFFFD);
    *cursor = after;
    return MATCH_YES;
}

/* As in Python, a backslash that starts no escape stands for itself. */
static enum match escape_read(struct cursor *cursor, struct buffer *json)
{
    enum match match = unicode_escape_read(cursor, json);
    if (match != MATCH_NO)
        return match;
    unsigned code;
    match = code_take(cursor, "\\x", 2, &code);
    if (match == MATCH_YES)
        code_append(json, code);
    if (match != MATCH_NO)
        return match;
    const char *escape = cursor->text + cursor->at;
    bool is_json = byte_is_among(escape[1], "\"\\/bfnrt");
    if (is_json)
        buffer_append(json, escape, 2);
    else
        text_append(json, escape[1] == '\'' ? "'" : "\\\\");
    cursor->at += is_json || escape[1] == '\'' ? 2 : 1;
    return MATCH_YES;
}

/* A raw string in Python's quotes may hold the quote, so it ends only where its argument can. */
static enum match quote_take(const struct value_reader *r, struct cursor *cursor)
{
    struct cursor after = *cursor;
    enum match match = cursor_take(&after, r->quote, strlen(r->quote));
    if (match == MATCH_YES && r->is_raw && r->format->layout == CALL_PYTHON) {
        match = after.at == after.size                      ? MATCH_MAYBE
                : byte_is_among(after.text[after.at], ",)") ? MATCH_YES
                                                            : MATCH_NO;
    }
    if (match == MATCH_YES)
        *cursor = after;
    return match;
}

static enum match string_read(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    enum match match = quote_take(r, cursor);
    if (match == MATCH_MAYBE)
        return match;
    if (match == MATCH_YES) {
        text_append(json, "\"");
        return state_enter(r, r->is_key ? VALUE_COLON : VALUE_AFTER);
    }
    if (cursor->text[cursor->at] == '\\' && !r->is_raw)
        return escape_read(cursor, json);
    json_escaped_append(json, cursor->text + cursor->at++, 1);
    return MATCH_YES;
}

/* Moves past a quote, if one is next. */
static enum match string_open(struct value_reader *r, struct cursor *cursor)
{
    const char *own = r->format->quote;
    bool may_be_raw = own && (r->format->layout != CALL_PYTHON || !closer_of(r));
    enum match match = may_be_raw ? cursor_take(cursor, own, strlen(own)) : MATCH_NO;
    r->is_raw = match == MATCH_YES;
    r->quote = r->is_raw ? own : cursor->text[cursor->at] == '\'' ? "'" : "\"";
    return match == MATCH_NO ? cursor_take(cursor, r->quote, 1) : match;
}

/* ---- Words ---- */

static bool byte_is_in_word(char byte, bool is_key)
{
    if (is_key)
        return byte_fits_bare_key(byte);
    return byte_is_alphanumeric(byte) || byte_is_among(byte, "+-._") || (uint8_t)byte > 0x7F;
}

/* Returns whether there were any. */
static bool digits_skip(struct cursor *word)
{
    size_t start = word->at;
    while (word->at < word->size && byte_is_among(word->text[word->at], DIGITS))
        word->at++;
    return word->at > start;
}

static bool sign_skip(struct cursor *word, const char *signs)
{
    bool is_found = word->at < word->size && byte_is_among(word->text[word->at], signs);
    word->at += is_found;
    return is_found;
}

/* 0 if the word is not a JSON number. */
static unsigned number_kind(struct cursor word)
{
    sign_skip(&word, "-");
    if (!sign_skip(&word, "0") && !digits_skip(&word))
        return 0;
    size_t whole_end = word.at;
    if (sign_skip(&word, ".") && !digits_skip(&word))
        return 0;
    if (sign_skip(&word, "eE")) {
        sign_skip(&word, "+-");
        if (!digits_skip(&word))
            return 0;
    }
    return word.at < word.size ? 0 : word.at == whole_end ? KIND_INTEGER : KIND_FRACTION;
}

static void quoted_append(struct buffer *json, struct cursor word)
{
    text_append(json, "\"");
    json_escaped_append(json, word.text, word.size);
    text_append(json, "\"");
}

/* Returns the word's kind. */
static unsigned word_append(struct buffer *json, struct cursor word)
{
    static const char *const constants[][2] = {
        {"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        const char *const *spellings = constants[i];
        if (word.size == strlen(spellings[0]) &&
            (memcmp(word.text, spellings[0], word.size) == 0 ||
             memcmp(word.text, spellings[1], word.size) == 0)) {
            text_append(json, spellings[0]);
            return i == 0 ? KIND_NULL : KIND_BOOLEAN;
        }
    }
    unsigned kind = number_kind(word);
    if (kind)
        buffer_append(json, word.text, word.size);
    else
        quoted_append(json, word);
    return kind ? kind : KIND_STRING;
}

/* A word that the end of the text meets inside brackets may have been cut, so it is not written. */
static enum match word_read(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    while (cursor->at < cursor->size && byte_is_in_word(cursor->text[cursor->at], r->is_key))
        cursor->at++;
    if (cursor->at == cursor->size && (!cursor->is_end || closer_of(r)))
        return MATCH_MAYBE;
    struct cursor word = {cursor->text + r->word_start, .size = cursor->at - r->word_start};
    if (r->is_key) {
        while (word.text[word.size - 1] == ' ')
            word.size--;
        quoted_append(json, word);
        return state_enter(r, VALUE_COLON);
    }
    unsigned kind = word_append(json, word);
    r->has_bare_word |= kind == KIND_STRING;
    r->kind = r->kind ? r->kind : kind;
    return state_enter(r, VALUE_AFTER);
}

/* ---- Arrays and objects ---- */

static enum match bracket_close(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    buffer_append(json, cursor->text + cursor->at++, 1);
    buffer_truncate(&r->closers, r->closers.size - 1);
    r->comma_at = 0;
    return state_enter(r, VALUE_AFTER);
}

/* Starts a key or a value, and only then writes the comma before it. */
static enum match item_open(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    size_t start = cursor->at;
    char byte = cursor->text[start];
    r->is_key = r->state == VALUE_KEY;
    if (byte == (r->is_key ? '}' : ']') && byte == closer_of(r))
        return bracket_close(r, cursor, json);
    enum match string = string_open(r, cursor);
    bool is_bracket = !r->is_key && byte_is_among(byte, "[{");
    if (string == MATCH_MAYBE ||
        (string == MATCH_NO && !is_bracket && !byte_is_in_word(byte, r->is_key)))
        return string;
    if (r->comma_at)
        buffer_append(json, cursor->text + r->comma_at, start - r->comma_at);
    r->comma_at = 0;
    if (string == MATCH_YES) {
        r->kind = r->kind ? r->kind : KIND_STRING;
        text_append(json, "\"");
        return state_enter(r, VALUE_STRING);
    }
    r->word_start = start;
    if (!is_bracket)
        return state_enter(r, VALUE_WORD);
    r->kind = r->kind ? r->kind : byte == '[' ? KIND_ARRAY : KIND_OBJECT;
    buffer_append(json, cursor->text + cursor->at++, 1);
    buffer_append(&r->closers, byte == '[' ? "]" : "}", 1);
    return state_enter(r, byte == '[' ? VALUE_START : VALUE_KEY);
}

static enum match sign_read(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    char byte = cursor->text[cursor->at];
    if (r->state == VALUE_COLON) {
        if (byte != ':')
            return MATCH_NO;
        buffer_append(json, cursor->text + cursor->at++, 1);
        return state_enter(r, VALUE_START);
    }
    if (byte == closer_of(r))
        return bracket_close(r, cursor, json);
    if (byte != ',')
        return MATCH_NO;
    r->comma_at = cursor->at++;
    return state_enter(r, closer_of(r) == '}' ? VALUE_KEY : VALUE_START);
}

static enum match state_read(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    if (r->state == VALUE_WORD)
        return word_read(r, cursor, json);
    if (cursor->at == cursor->size)
        return MATCH_MAYBE;
    if (r->state == VALUE_STRING)
        return string_read(r, cursor, json);
    if (byte_is_space(cursor->text[cursor->at])) {
        buffer_append(json, cursor->text + cursor->at++, closer_of(r) && !r->comma_at);
        return MATCH_YES;
    }
    return r->state == VALUE_START || r->state == VALUE_KEY ? item_open(r, cursor, json)
                                                            : sign_read(r, cursor, json);
}

enum match value_reader_advance(struct value_reader *r, struct cursor *cursor, struct buffer *json)
{
    enum match match = MATCH_YES;
    while (match == MATCH_YES && !r->closers.failed && (r->state != VALUE_AFTER || closer_of(r)))
        match = state_read(r, cursor, json);
    json->failed |= r->closers.failed;
    return match;
}

void value_reader_close(struct value_reader *r, struct buffer *json)
{
    bool is_in_item = r->state == VALUE_STRING || r->state == VALUE_WORD;
    if (is_in_item)
        text_append(json, r->state == VALUE_STRING ? "\"" : "\"\"");
    if (r->state == VALUE_COLON || (is_in_item && r->is_key))
        text_append(json, ": null");
    else if (r->state == VALUE_START && closer_of(r) != ']')
        text_append(json, "null");
    for (; r->closers.size > 0; buffer_truncate(&r->closers, r->closers.size - 1))
        buffer_append(json, (char[]){closer_of(r)}, 1);
    r->state = VALUE_AFTER;
}
