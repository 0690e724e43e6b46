/* Anthropic's Messages API. */
#pragma once

#include "cli/api/api.h"
#include "cli/http/error.h"

extern const struct api messages_api;

json_t *anthropic_error_form(const struct http_error *error);
