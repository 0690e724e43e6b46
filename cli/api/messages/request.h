/* The body of a Messages request, as the body of a chat request. */
#pragma once

#include "cli/api/api.h"

extern const struct field_name messages_field_names[];

bool messages_body_parse(struct api_request *parsed, json_t *body, const troupe_info *info,
                         struct failure *failure);
/* An upper bound on the memory that the translation adds to the body's, but for copies of text. */
size_t messages_body_translation_bytes(const json_t *body);
