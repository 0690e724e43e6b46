/* The table of the fields that a chat or completions request may have.
 * Always: a field is applied, or cannot change the result, or is refused by name. */
#pragma once

#include "cli/api/request.h"

/* Reads each field of parsed->body on its own. */
bool request_read_fields(struct api_request *parsed, struct failure *failure);

/* True if the field is always skipped, or is accepted only with this value. */
bool request_field_has_no_effect(const char *name, const json_t *value);

/* The field that `name` may be a misspelling of, among those that can change the result. NULL if
 * none is close. */
const char *request_nearest_field(const char *name);
