/* Finds where a JSON string, array or object ends, without parsing it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Set `at`, and zero the rest. */
struct json_scan {
    size_t at;
    size_t depth;
    bool is_in_string;
    bool is_escaped;
};

/* Tracks strings over one byte. True if the byte is a string's contents or its closing quote. */
static inline bool json_scan_string_step(struct json_scan *scan, char byte)
{
    bool was_in_string = scan->is_in_string;
    scan->is_in_string ^= byte == '"' && !scan->is_escaped;
    scan->is_escaped = was_in_string && byte == '\\' && !scan->is_escaped;
    return was_in_string;
}

/* Scans on from `at`, so the text may grow between calls. Returns true once a string, array or
 * object has ended, and `at` is then just past it. */
static inline bool json_scan_value(struct json_scan *scan, const char *text, size_t size)
{
    while (scan->at < size) {
        char byte = text[scan->at++];
        bool closes = false;
        if (json_scan_string_step(scan, byte)) {
            closes = !scan->is_in_string;
        } else if ((byte == '}' || byte == ']') && scan->depth > 0) {
            scan->depth--;
            closes = true;
        } else {
            scan->depth += byte == '{' || byte == '[';
        }
        if (closes && scan->depth == 0)
            return true;
    }
    return false;
}
