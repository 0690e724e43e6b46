/* The body of a Messages request, as the body of a chat request. */
#pragma once

#include "cli/base/json.h"

/* NULL on failure. The result shares values with `body`. Fields that both APIs have are left for
 * the chat request to check. */
json_t *messages_body_translate(json_t *body, struct failure *failure);
/* An upper bound on the memory that the translation adds to the body's, but for copies of text. */
size_t messages_body_translation_bytes(const json_t *body);
