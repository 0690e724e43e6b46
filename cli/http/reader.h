/* Reads one HTTP request, piece by piece. */
#pragma once

#include <event2/buffer.h>

#include "cli/http/request.h"
#include "cli/settings/settings.h"

enum http_read_status {
    HTTP_READ_NOTHING,
    HTTP_READ_HEADERS,
    HTTP_READ_WHOLE,
    HTTP_READ_MALFORMED,
    HTTP_READ_HEADERS_TOO_LARGE,
    HTTP_READ_BODY_TOO_LARGE,
};

struct http_reader {
    http_parser parser;
    struct http_request *request;
    const struct server_settings *settings;
    enum http_read_status status;
    struct buffer target;
    struct buffer name; /* `name` and `value` hold the header that is being read */
    struct buffer value;
    bool is_in_value;
    bool has_begun;
    bool has_headers; /* any later header is a trailer, and is ignored */
};

/* Frees the previous request, if there was one. The reader and the request start zeroed. */
void http_reader_begin(struct http_reader *reader, struct http_request *request,
                       const struct server_settings *settings);
void http_reader_end(struct http_reader *reader);
/* The memory that the reader and its request point to. */
size_t http_reader_bytes(const struct http_reader *reader);
/* Consumes input until there is a status to report, or no input is left. */
enum http_read_status http_reader_advance(struct http_reader *reader, struct evbuffer *input);
