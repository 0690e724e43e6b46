/* Writes HTTP responses to a connection: whole, chunked, or as an error. */
#include <event2/buffer.h>
#include <string.h>

#include "cli/server/connection.h"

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

void connection_respond_json(struct connection *c, int status, json_t *body)
{
    const char *code = json_string_value(json_object_get(json_object_get(body, "error"), "code"));
    if (code)
        snprintf(c->request.note, sizeof c->request.note, "%s", code);
    /* A browser then asks for the key, as a password, and sends it with the page's own requests. */
    bool is_for_page = c->request.path && strcmp(c->request.path, "/") == 0;
    const char *headers = status != HTTP_UNAUTHORIZED ? JSON_HEADERS
                          : is_for_page               ? JSON_HEADERS
                              "WWW-Authenticate: Basic realm=\"Troupe\"\r\n"
                                        : JSON_HEADERS "WWW-Authenticate: Bearer\r\n";
    SCOPED char *text = json_to_text(body, JSON_COMPACT);
    connection_respond(c, status, headers, text, strlen(text));
}

void connection_respond_buffer(struct connection *c, struct evbuffer *body)
{
    SCOPED char *framing = alloc_format("Content-Length: %zu\r\n", evbuffer_get_length(body));
    connection_send_head(c, HTTP_OK, JSON_HEADERS, framing);
    bufferevent_write_buffer(c->events, body);
    connection_end_response(c);
}

void connection_fail(struct connection *c, const struct failure *failure)
{
    connection_respond_json(c, openai_error_status(failure), openai_error_body(failure));
}

void connection_refuse(struct connection *c, int status, const char *code, const char *format, ...)
{
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    connection_respond_json(c, status, openai_refusal_body(status, code, message));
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
