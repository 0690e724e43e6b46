/* JSON to and from text in any locale. Use these in place of jansson's own. */
#pragma once

#include <jansson.h>

/* As json_loadb and json_dump_callback. */
json_t *json_text_parse(const char *text, size_t size, size_t flags, json_error_t *syntax);
void json_text_write(const json_t *value, json_dump_callback_t add, void *context, size_t flags);
