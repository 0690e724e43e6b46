/* The string formats of JSON Schema that a grammar enforces. */
#pragma once

#include <stdint.h>

/* A string has the format if it matches `pattern` and is no longer than `max_length`. */
struct format {
    const char *name;
    const char *pattern;
    uint32_t max_length;
};

/* NULL if it is unknown. */
const struct format *format_find(const char *name);
