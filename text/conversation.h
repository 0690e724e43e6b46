/* A request's chat input, checked and turned into the JSON that a template takes. */
#pragma once

#include <jansson.h>

#include "runtime/error.h"

struct conversation {
    json_t *messages;
    json_t *tools;     /* or NULL */
    json_t *variables; /* or NULL */
};

/* Reads messages or messages_json, tools_json and template_kwargs_json. Content given as text parts
 * is joined with newlines. Call conversation_free even if it fails. */
bool conversation_read(struct conversation *conversation, const troupe_request *request,
                       const troupe_allocator *allocator, struct error *error);
/* Puts tool calls that are in OpenAI's form into that of transformers. */
bool conversation_convert_calls(struct conversation *conversation, struct error *error);
void conversation_free(struct conversation *conversation);

/* An object, or for "tools_json" an array. NULL text gives nothing. `field` is a string literal. */
bool request_json_read(json_t **value, const char *text, const char *field, struct error *error);
/* Fails with the offset of the first bad byte. `field` is a string literal. */
bool request_text_check(const char *text, size_t size, const char *field, struct error *error);
