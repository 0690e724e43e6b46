/* The envelope in which OpenAI's Batch API wraps each request, and each reply. */
#pragma once

#include "cli/base/json.h"

bool envelope_is(const json_t *object);
/* The body, which the envelope still owns. NULL on failure. */
json_t *envelope_open(json_t *envelope, struct failure *failure);
/* Takes `body`. `number` tells it from the batch's other replies. */
json_t *envelope_seal(json_t *custom_id, uint64_t number, int http_status, json_t *body);
