/* Values from JSON, and values as JSON. */
#pragma once

#include <jansson.h>

#include "text/template/values/value.h"

/* Everything in the result is marked as the caller's. The result points into the strings of `json`.
 * Text that is not UTF-8 is refused, and the error names `field`. */
struct value json_value_import(struct sandbox *box, const json_t *json, const char *field);

/* The options of Python's json.dumps. */
struct json_style {
    struct str item_separator;
    struct str key_separator;
    const struct str *indent; /* NULL for one line */
    bool ensure_ascii;
    bool sort_keys;
};

void json_value_print(struct writer *out, struct value value, const struct json_style *style);
