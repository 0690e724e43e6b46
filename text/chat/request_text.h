/* Validates and parses the text of a request's fields. Each `field` argument names the field in an
 * error, and must be a string literal. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

/* Fails unless the text is UTF-8, and gives the offset of the first bad byte. */
bool request_text_check(const char *text, size_t size, const char *field, struct error *error);

/* Parses the text, which must be a JSON value of this type. It accepts lone surrogates and huge
 * numbers, as in json_repair.h. NULL text leaves `*value` unchanged. */
bool request_json_parse(json_t **value, const char *text, const char *field, json_type type,
                        struct error *error);
/* As request_json_parse, for an object, or for "tools_json" an array. */
bool request_json_read(json_t **value, const char *text, const char *field, struct error *error);

/* An element of `tools` or of `tool_calls`, without any OpenAI wrapping around its function. */
static inline json_t *tool_function(const json_t *list, size_t index)
{
    json_t *function = json_object_get(json_array_get(list, index), "function");
    return function ? function : json_array_get(list, index);
}

static inline bool tool_is_strict(const json_t *list, size_t index)
{
    return json_is_true(json_object_get(tool_function(list, index), "strict"));
}

/* NULL if the tool has no name. */
static inline const char *tool_name(const json_t *list, size_t index)
{
    return json_string_value(json_object_get(tool_function(list, index), "name"));
}
