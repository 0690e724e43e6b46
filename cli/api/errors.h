/* Errors in OpenAI's shape. */
#pragma once

#include "cli/base/json.h"

enum {
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_HEADERS_TOO_LARGE = 431,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
    HTTP_TIMEOUT = 504,
};

int openai_error_status(const struct failure *failure);
json_t *openai_error_body(const struct failure *failure);
/* For an error that does not come from the engine. */
json_t *openai_refusal_body(int http_status, const char *code, const char *message);
