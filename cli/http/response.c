/* Frames a body with its length, or in chunks. */
#include "cli/http/response.h"

#include <event2/buffer.h>
#include <string.h>

enum {
    BLOCKED_BYTES = 32 << 10,
};

void connection_respond(struct connection *c, int status, const char *headers, const char *body,
                        size_t size)
{
    SCOPED char *framing = alloc_format("Content-Length: %zu\r\n", size);
    connection_send_head(c, status, headers, framing);
    if (!c->request.path || c->request.method != HTTP_HEAD)
        bufferevent_write(c->events, body, size);
    connection_end_response(c);
}

void connection_respond_empty(struct connection *c)
{
    connection_send_head(c, HTTP_NO_CONTENT, "", "");
    connection_end_response(c);
}

void connection_respond_json(struct connection *c, int status, json_t *body)
{
    SCOPED char *text = json_to_text(body, JSON_COMPACT);
    connection_respond(c, status, JSON_HEADERS, text, strlen(text));
}

void connection_respond_buffer(struct connection *c, struct evbuffer *body)
{
    SCOPED char *framing = alloc_format("Content-Length: %zu\r\n", evbuffer_get_length(body));
    connection_send_head(c, HTTP_OK, JSON_HEADERS, framing);
    bufferevent_write_buffer(c->events, body);
    connection_end_response(c);
}

void connection_body_begin(struct connection *c, const char *headers)
{
    connection_send_head(c, HTTP_OK, headers,
                         c->is_chunked ? "Transfer-Encoding: chunked\r\n" : "");
}

void connection_body_send(struct connection *c, const char *bytes, size_t size)
{
    struct evbuffer *output = bufferevent_get_output(c->events);
    if (c->is_chunked)
        evbuffer_add_printf(output, "%zx\r\n", size);
    alloc_check(evbuffer_add(output, bytes, size) == 0 ? c : NULL);
    if (c->is_chunked)
        evbuffer_add(output, "\r\n", 2);
}

void connection_body_end(struct connection *c)
{
    if (c->is_chunked)
        evbuffer_add_printf(bufferevent_get_output(c->events), "0\r\n\r\n");
    connection_end_response(c);
}

bool connection_is_blocked(const struct connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->events)) >= BLOCKED_BYTES;
}
