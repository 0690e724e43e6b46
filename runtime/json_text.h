/* JSON to and from text in any locale. Use these in place of jansson's own. */
#pragma once

#include "runtime/buffer.h"
#include "runtime/json_repair.h"

/* As json_loadb. */
json_t *json_text_parse(const char *text, size_t size, size_t flags, json_error_t *syntax);
/* Appends the JSON of `value`, with json_dumps's flags. */
void json_text_append(struct buffer *out, const json_t *value, size_t flags);
/* Appends the text as json_repair rewrites it. */
void json_text_repair(struct buffer *out, const char *text, size_t size,
                      enum json_huge_numbers huge);
