/* The string formats of JSON Schema that OpenAI's strict mode has. */
#pragma once

#include <stdint.h>

/* A string that matches the pattern, and is no longer than the most, is of the format. */
struct format {
    const char *name;
    const char *pattern;
    uint32_t most_length;
};

/* NULL if it is unknown. */
const struct format *format_find(const char *name);
