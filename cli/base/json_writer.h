/* Writes JSON text a piece at a time. The caller first plans a value, which refers to long strings
 * and lists without copying them. It then takes the text in pieces of any size. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/base/json.h"

/* Appends one element of a list. It is called once for each element, in order. */
typedef void json_element_fn(struct buffer *text, void *list, size_t index);

/* Empty when zeroed. */
struct json_writer {
    struct buffer literals;
    struct buffer parts;
    size_t parts_done;
    size_t literals_done;
    size_t progress; /* in the current part: bytes of a string, or elements of a list */
};

/* Plans text that is JSON already. */
PRINTF_LIKE(2) void json_plan_literal(struct json_writer *writer, const char *format, ...);
/* Copies a short value, and releases it. */
void json_plan_value(struct json_writer *writer, json_t *value);
/* The data that these four refer to must not change until it has been written. json_plan_characters
 * adds no quotes, so that one string can have several sources. */
void json_plan_characters(struct json_writer *writer, const char *text, size_t size);
void json_plan_string(struct json_writer *writer, const char *text, size_t size);
void json_plan_list(struct json_writer *writer, json_element_fn *write, void *list, size_t count);
void json_plan_tokens(struct json_writer *writer, const int32_t *tokens, size_t count);

/* Appends until `text` has about `size` bytes. Returns true once the whole plan is written, and the
 * writer is then empty. */
bool json_writer_run(struct json_writer *writer, struct buffer *text, size_t size);
void json_writer_free(struct json_writer *writer);

/* For use in a json_element_fn. The first releases `value`. The second writes enough digits to
 * restore the float. */
void json_append_value(struct buffer *text, json_t *value);
void json_append_float(struct buffer *text, float number);
