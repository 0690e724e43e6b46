/* HTTP's statuses, and an error before any API has given it a form. */
#pragma once

#include "cli/base/json.h"

enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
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

struct http_error {
    int status;
    const char *code;  /* one word for programs and for the log */
    const char *field; /* the request's field at fault, or "" */
    const char *message;
};

/* An API's form of errors. It returns the body of the response. */
typedef json_t *http_error_fn(const struct http_error *error);

/* The result points into `failure`. */
struct http_error http_error_of(const struct failure *failure);
