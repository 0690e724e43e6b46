/* Errors in OpenAI's shape. */
#pragma once

#include "cli/http/error.h"

json_t *openai_error_form(const struct http_error *error);
json_t *openai_error_body(const struct failure *failure);
