/* Writes a response to a connection, whole or in chunks. `headers` are whole lines. */
#pragma once

#include "cli/http/connection.h"

#define JSON_HEADERS "Content-Type: application/json\r\n"
#define STREAM_HEADERS \
    "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"

void connection_respond(struct connection *connection, int status, const char *headers,
                        const char *body, size_t size);
/* Responds with the status 204. */
void connection_respond_empty(struct connection *connection);
/* Releases `body`. */
void connection_respond_json(struct connection *connection, int status, json_t *body);
/* Responds with JSON and the status 200. It drains `body`. */
void connection_respond_buffer(struct connection *connection, struct evbuffer *body);

/* These three send a response with the status 200, whose length is not known in advance. */
void connection_body_begin(struct connection *connection, const char *headers);
void connection_body_send(struct connection *connection, const char *bytes, size_t size);
void connection_body_end(struct connection *connection);
/* True if so much output is waiting that nothing more should be sent before on_writable. */
bool connection_is_blocked(const struct connection *connection);
