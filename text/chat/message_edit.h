/* Small steps for changing a message. Each that takes `error` fails only if memory runs out. */
#pragma once

#include <jansson.h>

#include "runtime/buffer.h"
#include "runtime/error.h"

/* json_dumps's flags for a prompt. With more digits, 0.1 would be 0.10000000000000001. */
#define JSON_AS_TYPED (JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

/* These two take ownership of `value`, which is NULL if memory ran out. */
bool member_set(json_t *object, const char *key, json_t *value, struct error *error);
bool list_append(json_t *list, json_t *value, struct error *error);
/* Appends a JSON string's text, after `separator` if neither that text nor `text` is empty. Accepts
 * any other value, and NULL, as empty. */
void string_append(struct buffer *text, const char *separator, const json_t *string);
/* Sets a member to the text, and frees `text`. */
bool text_set(json_t *message, const char *key, struct buffer *text, struct error *error);

static inline size_t message_call_count(const json_t *message)
{
    return json_array_size(json_object_get(message, "tool_calls"));
}
