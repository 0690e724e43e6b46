/* JSON text that is written a piece at a time. A caller plans a value, in which long strings and
 * lists stay where they are, and then takes its text in pieces of any size. */
#pragma once

#include "cli/base/heap.h"
#include "cli/base/json.h"

/* Appends one element. The elements of a list are asked for once each, in order. */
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
/* What these point to must not change until it has been written. Characters get no quotes, so that
 * one string can have several sources. */
void json_plan_characters(struct json_writer *writer, const char *text, size_t size);
void json_plan_string(struct json_writer *writer, const char *text, size_t size);
void json_plan_list(struct json_writer *writer, json_element_fn *write, void *list, size_t count);
void json_plan_tokens(struct json_writer *writer, const int32_t *tokens, size_t count);

/* Appends to `text` until that has about `size` bytes. True once the whole plan is written, and
 * the writer is then empty. */
bool json_writer_run(struct json_writer *writer, struct buffer *text, size_t size);
void json_writer_free(struct json_writer *writer);

/* For elements. A value is released, and a float has the digits to restore it. */
void json_append_value(struct buffer *text, json_t *value);
void json_append_float(struct buffer *text, float number);
