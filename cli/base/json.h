/* What the program adds to jansson: readable errors, unsigned seeds and exact floats. */
#pragma once

#include "cli/base/failure.h"

#include <jansson.h>

/* Parses one JSON object. Strings may hold NUL, and keys may not repeat. A "seed" beyond
 * INT64_MAX comes back as the negative number with the same bits. */
json_t *json_parse_object(const char *text, size_t size, struct failure *failure);

/* An upper bound on the memory that jansson's values for a text take, apart from the characters of
 * its strings. It is found without parsing, and the text may come in pieces. It starts zeroed. */
struct json_estimate {
    size_t tree_bytes;
    bool is_in_string;
    bool is_escaped;
};

void json_estimate_add(struct json_estimate *estimate, const char *text, size_t size);

/* The value of a string that holds no NUL, or else NULL. */
const char *json_c_string(const json_t *value);
/* Text that is not UTF-8 has '?' in place of every byte outside ASCII. */
json_t *json_string_lossy(const char *text, size_t size);
json_t *json_token_array(const int32_t *tokens, size_t count);

/* Releases `value`, and gives text to free. Reals have the digits to restore a float. */
char *json_to_text(json_t *value, size_t flags);
