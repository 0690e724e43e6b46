/* What is known of one HTTP request. */
#pragma once

#include <http_parser.h>
#include <string.h>

#include "cli/base/buffer.h"
#include "cli/base/json.h"

#define ALPHANUMERICS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

enum {
    REQUEST_ID_MAX_BYTES = 128,
};

struct http_request {
    enum http_method method;
    /* Without the query, and with percent escapes undone. NULL until the first line is read. */
    char *path;
    char *query;                   /* as it was sent, or NULL */
    struct buffer headers;         /* names and values in turn, each followed by a NUL */
    uint32_t key;                  /* the number of its API key */
    struct evbuffer *body;         /* in pieces, so that it grows without a copy; NULL if empty */
    struct json_estimate estimate; /* the memory that parsing the body will take */
    double arrived_s;
    char id[REQUEST_ID_MAX_BYTES + 1]; /* read it with http_request_id */
    bool is_routine;                   /* logged only at debug level */
    char note[128];                    /* for its line in the log */
};

/* False for an empty text. */
static inline bool text_is_made_of(const char *text, const char *characters)
{
    return text[0] && !text[strspn(text, characters)];
}

/* The value of the first header with this name, in any case, or NULL. */
const char *http_header(const struct http_request *request, const char *name);
/* Whether that header has this value, in any case. */
bool http_header_is(const struct http_request *request, const char *name, const char *value);
/* What follows this scheme in the Authorization header, or NULL if it has another or none. */
const char *http_credentials(const struct http_request *request, const char *scheme);
/* The client's X-Request-Id if it is safe in a header and in the log, or else a random one. */
const char *http_request_id(struct http_request *request);
void http_request_drop_body(struct http_request *request);
/* Leaves the request zeroed. */
void http_request_free(struct http_request *request);
