/* Translates `tools` and `tool_choice` to a chat's. A chat has no namespaces, so the model knows a
 * function in one as NAMESPACE__NAME. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/base/json.h"

/* Sets both fields in `chat`. Afterwards the body has a list as `tools`, with only those that the
 * model sees. `namespaced` gains each function that is in a namespace. */
bool tools_translate(json_t *chat, struct buffer *namespaced, json_t *body,
                     struct failure *failure);
/* The model's name for an object with "name" and perhaps "namespace", for the caller to free. NULL
 * if they are not names. */
char *tool_name_of(const json_t *object);
/* The reverse: an object with the name and any namespace of the function that the model called. */
json_t *tool_name_split(const struct buffer *namespaced, const char *name);
