/* What must hold for the parts of any reply. The property tests and the fuzzer share it. */
#pragma once

#include <jansson.h>
#include <string.h>

#include "runtime/allocator.h"
#include "runtime/integer.h"
#include "runtime/utf8.h"
#include "text/reply/reply_parser.h"

/* Gives the parser `piece_size` bytes at a time, or more to end a character. */
static inline struct reply_parts reply_parse(const struct reply_style *style, const char *text,
                                             size_t size, size_t piece_size, bool is_cut_short)
{
    struct reply_parts parts = reply_parts_empty(&allocator_system);
    struct reply_parser parser = reply_parser_new(style, 7, &allocator_system);
    parser.is_cut_short = is_cut_short;
    bool is_over = false;
    for (size_t at = 0, end; at < size && !is_over; at = end) {
        for (end = MIN(at + piece_size, size); end < size && (text[end] & 0xC0) == 0x80;)
            end++;
        buffer_append(&parser.held, text + at, end - at);
        is_over = reply_parser_advance(&parser, false, &parts);
    }
    if (!is_over)
        reply_parser_advance(&parser, true, &parts);
    reply_parser_free(&parser);
    return parts;
}

static inline bool parts_are_equal(const struct reply_parts *a, const struct reply_parts *b)
{
    bool is_equal = reply_parts_count(a) == reply_parts_count(b);
    for (size_t i = 0; is_equal && i < reply_parts_count(a); i++) {
        troupe_part first = reply_parts_get(a, i);
        troupe_part second = reply_parts_get(b, i);
        is_equal = first.kind == second.kind && first.text_size == second.text_size &&
                   memcmp(first.text, second.text, first.text_size) == 0;
    }
    return is_equal;
}

/* jansson cannot hold every valid object: not a huge number, a NUL in a key or deep nesting. */
static inline bool arguments_are_valid(troupe_part part, bool may_be_open)
{
    json_error_t syntax;
    json_t *value =
        json_loadb(part.text, part.text_size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &syntax);
    enum json_error_code code = value ? json_error_unknown : json_error_code(&syntax);
    bool is_valid = value || code == json_error_numeric_overflow ||
                    code == json_error_null_byte_in_key || code == json_error_stack_overflow ||
                    (may_be_open && code == json_error_premature_end_of_input);
    json_decref(value);
    return is_valid && part.text[0] == '{';
}

/* Every part is UTF-8, and every call has one JSON object, which only the last may leave open. */
static inline bool parts_are_well_formed(const struct reply_parts *parts)
{
    size_t count = reply_parts_count(parts);
    bool is_good = !reply_parts_has_failed(parts);
    for (size_t i = 0; is_good && i < count; i++) {
        troupe_part part = reply_parts_get(parts, i);
        bool follows_call = i > 0 && reply_parts_get(parts, i - 1).kind == TROUPE_PART_CALL;
        is_good = utf8_valid_prefix(part.text, part.text_size) == part.text_size &&
                  follows_call == (part.kind == TROUPE_PART_ARGUMENTS) &&
                  (!follows_call || arguments_are_valid(part, i + 1 == count));
    }
    return is_good;
}
