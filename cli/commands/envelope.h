/* The envelope in which OpenAI's Batch API wraps each request, and each reply. */
#pragma once

#include "cli/base/json.h"

bool is_envelope(const json_t *object);
bool is_envelope_field(const char *name);
/* Returns the body, which the envelope still owns. NULL on failure. */
json_t *envelope_unwrap(json_t *envelope, struct failure *failure);
/* Takes ownership of `body`. `number` makes the reply's id unique in its batch. */
json_t *envelope_wrap(json_t *custom_id, uint64_t number, int http_status, json_t *body);
