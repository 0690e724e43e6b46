/* Drives http-parser. It pauses the parser whenever there is a status to report. */
#include "cli/http/reader.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

static size_t body_size(const struct http_request *request)
{
    return request->body ? evbuffer_get_length(request->body) : 0;
}

void http_reader_end(struct http_reader *reader)
{
    if (!reader->request)
        return;
    http_request_free(reader->request);
    buffer_free(&reader->target);
    buffer_free(&reader->name);
    buffer_free(&reader->value);
}

void http_reader_begin(struct http_reader *reader, struct http_request *request,
                       const struct server_settings *settings)
{
    http_reader_end(reader);
    *reader = (struct http_reader){.request = request, .settings = settings};
    http_parser_init(&reader->parser, HTTP_REQUEST);
    reader->parser.data = reader;
}

size_t http_reader_bytes(const struct http_reader *reader)
{
    const struct http_request *request = reader->request;
    size_t path_bytes = request->path ? reader->target.size : 0;
    return reader->target.capacity + reader->name.capacity + reader->value.capacity + path_bytes +
           request->headers.capacity + body_size(request);
}

static int status_report(struct http_reader *reader, enum http_read_status status)
{
    reader->status = status;
    http_parser_pause(&reader->parser, true);
    return 0;
}

static void header_end(struct http_reader *reader)
{
    if (!reader->is_in_value)
        return;
    struct buffer *value = &reader->value;
    while (value->size > 0 && isblank((unsigned char)value->bytes[value->size - 1]))
        buffer_remove(value, value->size - 1, 1);
    if (!reader->has_headers) {
        buffer_append(&reader->request->headers, reader->name.bytes, reader->name.size + 1);
        buffer_append(&reader->request->headers, value->bytes, value->size + 1);
    }
    buffer_remove(&reader->name, 0, reader->name.size);
    buffer_remove(value, 0, value->size);
    reader->is_in_value = false;
}

static char *path_read(const struct buffer *target)
{
    struct http_parser_url url;
    http_parser_url_init(&url);
    if (target->size > UINT16_MAX ||
        http_parser_parse_url(target->bytes, target->size, false, &url) != 0)
        return alloc_format("%s", "");
    char *path = alloc_format("%.*s", (int)url.field_data[UF_PATH].len,
                              target->bytes + url.field_data[UF_PATH].off);
    /* A NUL would cut the path short, so a path with one stays encoded. */
    if (!strstr(path, "%00")) {
        char *decoded = alloc_check(curl_easy_unescape(NULL, path, 0, NULL));
        memcpy(path, decoded, strlen(decoded) + 1);
        curl_free(decoded);
    }
    return path;
}

static void first_line_end(struct http_reader *reader)
{
    if (reader->request->path)
        return;
    reader->request->method = reader->parser.method;
    reader->request->path = path_read(&reader->target);
    const char *mark = reader->target.size ? strchr(reader->target.bytes, '?') : NULL;
    reader->request->query = mark ? alloc_format("%s", mark + 1) : NULL;
}

static int on_target(http_parser *parser, const char *bytes, size_t size)
{
    buffer_append(&((struct http_reader *)parser->data)->target, bytes, size);
    return 0;
}

static int on_name(http_parser *parser, const char *bytes, size_t size)
{
    struct http_reader *reader = parser->data;
    first_line_end(reader);
    header_end(reader);
    buffer_append(&reader->name, bytes, size);
    return 0;
}

static int on_value(http_parser *parser, const char *bytes, size_t size)
{
    struct http_reader *reader = parser->data;
    /* http-parser lets a value start with NUL, which separates the request's names and values. */
    if (memchr(bytes, '\0', size))
        return -1;
    reader->is_in_value = true;
    buffer_append(&reader->value, bytes, size);
    return 0;
}

static int on_headers(http_parser *parser)
{
    struct http_reader *reader = parser->data;
    first_line_end(reader);
    header_end(reader);
    reader->has_headers = true;
    bool is_too_large = parser->flags & F_CONTENTLENGTH &&
                        parser->content_length > reader->settings->max_body_bytes;
    return status_report(reader, is_too_large ? HTTP_READ_BODY_TOO_LARGE : HTTP_READ_HEADERS);
}

static int on_body(http_parser *parser, const char *bytes, size_t size)
{
    struct http_reader *reader = parser->data;
    if (body_size(reader->request) + size > reader->settings->max_body_bytes)
        return status_report(reader, HTTP_READ_BODY_TOO_LARGE);
    if (!reader->request->body)
        reader->request->body = alloc_check(evbuffer_new());
    alloc_check(evbuffer_add(reader->request->body, bytes, size) == 0 ? reader : NULL);
    json_estimate_add(&reader->request->estimate, bytes, size);
    return 0;
}

static int on_whole(http_parser *parser)
{
    return status_report(parser->data, HTTP_READ_WHOLE);
}

enum http_read_status http_reader_advance(struct http_reader *reader, struct evbuffer *input)
{
    static const http_parser_settings callbacks = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_headers,
        .on_body = on_body,
        .on_message_complete = on_whole,
    };
    reader->status = HTTP_READ_NOTHING;
    http_parser_pause(&reader->parser, false);
    for (struct evbuffer_iovec piece; !reader->status && evbuffer_get_length(input) > 0;) {
        evbuffer_peek(input, -1, NULL, &piece, 1);
        reader->has_begun = true;
        evbuffer_drain(
            input, http_parser_execute(&reader->parser, &callbacks, piece.iov_base, piece.iov_len));
        enum http_errno fault = HTTP_PARSER_ERRNO(&reader->parser);
        if (fault != HPE_OK && fault != HPE_PAUSED)
            return fault == HPE_HEADER_OVERFLOW ? HTTP_READ_HEADERS_TOO_LARGE : HTTP_READ_MALFORMED;
    }
    return reader->status;
}
