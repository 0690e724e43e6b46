/* Reads one HTTP request, piece by piece. */
#pragma once

#include <event2/buffer.h>

#include "cli/server/connection.h"

enum reading_news {
    READING_NOTHING,
    READING_HEADERS,
    READING_WHOLE,
    READING_MALFORMED,
    READING_HEADERS_TOO_LARGE,
    READING_BODY_TOO_LARGE,
};

struct reading {
    http_parser parser;
    struct http_request *request;
    const struct server_settings *settings;
    enum reading_news news;
    struct buffer target;
    struct buffer name; /* of the header that is being read */
    struct buffer value;
    bool is_in_value;
    bool has_begun;
    bool expects_continue;
};

/* Forgets the request before, if there was one. Both start zeroed. */
void reading_begin(struct reading *reading, struct http_request *request,
                   const struct server_settings *settings);
void reading_end(struct reading *reading);
void reading_drop_body(struct reading *reading);
/* The memory that it and its request point to. */
size_t reading_bytes(const struct reading *reading);
/* Takes input until there is news, or none is left. */
enum reading_news reading_advance(struct reading *reading, struct evbuffer *input);
