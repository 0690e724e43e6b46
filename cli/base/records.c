/* Scans each byte once, and buffers only the current record. */
#include "cli/base/records.h"

#include <string.h>

_Static_assert(INPUT_MAX_BYTES == 64 << 20, "as too_long says");
static const char too_long[] = "it is longer than the limit of 64 MiB";
static const char cut_short[] = "the input ends before the array's closing ], so it was cut short";

bool records_open(struct records *records, const char *path, struct failure *failure)
{
    *records = (struct records){0};
    return input_open(&records->input, path, failure);
}

void records_close(struct records *records)
{
    input_close(&records->input);
}

bool records_fill(struct records *r, struct failure *failure)
{
    if (r->position.line && r->scanned - r->start > INPUT_MAX_BYTES)
        r->is_too_long = true;
    size_t used = r->position.line && !r->is_too_long ? r->start : r->scanned;
    buffer_remove(&r->input.text, 0, used);
    r->scanned -= used;
    r->start = 0;
    return input_fill(&r->input, failure);
}

/* A line ends with LF, CRLF or CR. */
static void line_end_count(struct records *r, char byte)
{
    r->line_ends += byte == '\r' || (byte == '\n' && !r->follows_cr);
    r->follows_cr = byte == '\r';
}

/* Moves to the first byte of a record, if one has arrived. */
static bool record_begin(struct records *r)
{
    const struct buffer *text = &r->input.text;
    while (r->scanned < text->size) {
        const char *at = text->bytes + r->scanned;
        size_t left = text->size - r->scanned;
        if (*at == '\xef' && left < 3 && !r->input.has_ended)
            return false;
        /* Files that were joined with cat have a byte-order mark on later lines too. */
        size_t mark_size = byte_order_mark_size(at, left);
        bool is_blank = mark_size || *at == ' ' || *at == '\t' || *at == '\r' || *at == '\n';
        bool is_bracket = r->is_in_array ? *at == ']' : *at == '[' && !r->has_begun;
        r->has_begun |= !is_blank;
        if (is_bracket) {
            r->is_in_array = !r->is_in_array;
        } else if (!is_blank && !(r->is_in_array && *at == ',')) {
            r->start = r->scanned;
            r->follows_cr = false;
            r->position = (struct record_position){++r->count, r->line_ends + 1, r->is_in_array};
            return true;
        }
        line_end_count(r, *at);
        r->scanned += mark_size ? mark_size : 1;
    }
    return false;
}

/* line_scan and element_scan move to just past the record's end, and return false if the end has
 * not arrived. */
static bool line_scan(struct records *r)
{
    const struct buffer *text = &r->input.text;
    while (r->scanned < text->size && text->bytes[r->scanned] != '\n' &&
           text->bytes[r->scanned] != '\r')
        r->scanned++;
    return r->scanned < text->size;
}

static bool element_scan(struct records *r)
{
    while (r->scanned < r->input.text.size) {
        char byte = r->input.text.bytes[r->scanned];
        if (!r->quotes.is_in_string && r->depth == 0 && (byte == ',' || byte == ']'))
            return true;
        r->scanned++;
        line_end_count(r, byte);
        /* A line end closes any string, so a missing quote spoils only its own line. */
        if (byte == '\n' || byte == '\r')
            r->quotes = (struct json_quotes){0};
        if (json_quotes_step(&r->quotes, byte))
            continue;
        if (byte == '{' || byte == '[')
            r->depth++;
        else if ((byte == '}' || byte == ']') && r->depth > 0 && --r->depth == 0)
            return true;
    }
    return false;
}

static bool array_end_report(struct records *r, struct record *record)
{
    if (!r->input.has_ended || !r->is_in_array)
        return false;
    r->is_in_array = false;
    *record =
        (struct record){.fault = cut_short, .position = {++r->count, r->line_ends + 1, false}};
    record->ends_with_input = true;
    return true;
}

bool records_take(struct records *r, struct record *record)
{
    if (!r->position.line && !record_begin(r))
        return array_end_report(r, record);
    bool is_whole = r->is_in_array ? element_scan(r) : line_scan(r);
    if (!is_whole && !r->input.has_ended)
        return false;

    size_t size = r->scanned - r->start;
    *record = (struct record){r->input.text.bytes + r->start, size, .position = r->position};
    if (r->is_too_long || size > INPUT_MAX_BYTES)
        *record = (struct record){.fault = too_long, .position = r->position};
    record->ends_with_input = !is_whole;
    r->position.line = 0;
    r->is_too_long = false;
    return true;
}
