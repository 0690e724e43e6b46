/* http-parser does the syntax. This keeps the few headers that matter, and pauses it at each news.
 */
#include "cli/server/reading.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static size_t body_size(const struct http_request *request)
{
    return request->body ? evbuffer_get_length(request->body) : 0;
}

void reading_drop_body(struct reading *reading)
{
    if (reading->request->body)
        evbuffer_free(reading->request->body);
    reading->request->body = NULL;
}

void reading_end(struct reading *reading)
{
    if (!reading->request)
        return;
    free(reading->request->path);
    buffer_free(&reading->request->authorization);
    reading_drop_body(reading);
    *reading->request = (struct http_request){0};
    buffer_free(&reading->target);
    buffer_free(&reading->name);
    buffer_free(&reading->value);
}

void reading_begin(struct reading *reading, struct http_request *request,
                   const struct server_settings *settings)
{
    reading_end(reading);
    *reading = (struct reading){.request = request, .settings = settings};
    http_parser_init(&reading->parser, HTTP_REQUEST);
    reading->parser.data = reading;
}

size_t reading_bytes(const struct reading *reading)
{
    const struct http_request *request = reading->request;
    size_t path_bytes = request->path ? reading->target.size : 0;
    return reading->target.capacity + reading->name.capacity + reading->value.capacity +
           path_bytes + request->authorization.capacity + body_size(request);
}

static int news_tell(struct reading *reading, enum reading_news news)
{
    reading->news = news;
    http_parser_pause(&reading->parser, true);
    return 0;
}

static void header_end(struct reading *reading)
{
    if (!reading->is_in_value)
        return;
    const char *name = reading->name.bytes;
    struct buffer *value = &reading->value;
    while (value->size > 0 && isblank((unsigned char)value->bytes[value->size - 1]))
        buffer_remove(value, value->size - 1, 1);
    if (strcasecmp(name, "Authorization") == 0)
        buffer_append(&reading->request->authorization, value->bytes, value->size);
    else if (strcasecmp(name, "Expect") == 0)
        reading->expects_continue = strcasecmp(value->bytes, "100-continue") == 0;
    else if (strcasecmp(name, "Sec-Fetch-Site") == 0)
        reading->request->is_cross_site = strcasecmp(value->bytes, "cross-site") == 0;
    buffer_remove(&reading->name, 0, reading->name.size);
    buffer_remove(value, 0, value->size);
    reading->is_in_value = false;
}

static int on_target(http_parser *parser, const char *bytes, size_t size)
{
    buffer_append(&((struct reading *)parser->data)->target, bytes, size);
    return 0;
}

static int on_name(http_parser *parser, const char *bytes, size_t size)
{
    struct reading *reading = parser->data;
    header_end(reading);
    buffer_append(&reading->name, bytes, size);
    return 0;
}

static int on_value(http_parser *parser, const char *bytes, size_t size)
{
    struct reading *reading = parser->data;
    reading->is_in_value = true;
    buffer_append(&reading->value, bytes, size);
    return 0;
}

static char *path_read(const struct buffer *target)
{
    struct http_parser_url url;
    http_parser_url_init(&url);
    if (target->size > UINT16_MAX ||
        http_parser_parse_url(target->bytes, target->size, false, &url) != 0)
        return heap_format("%s", "");
    char *path = heap_format("%.*s", (int)url.field_data[UF_PATH].len,
                             target->bytes + url.field_data[UF_PATH].off);
    char *to = path;
    for (const char *from = path; *from; from++) {
        bool is_escape = from[0] == '%' && isxdigit((unsigned char)from[1]) &&
                         isxdigit((unsigned char)from[2]) && strncmp(from, "%00", 3) != 0;
        *to++ = (char)(is_escape ? strtol((char[]){from[1], from[2], '\0'}, NULL, 16) : *from);
        from += is_escape ? 2 : 0;
    }
    *to = '\0';
    return path;
}

static int on_headers(http_parser *parser)
{
    struct reading *reading = parser->data;
    header_end(reading);
    reading->request->method = parser->method;
    reading->request->path = path_read(&reading->target);
    bool is_too_large = parser->flags & F_CONTENTLENGTH &&
                        parser->content_length > reading->settings->max_body_bytes;
    return news_tell(reading, is_too_large ? READING_BODY_TOO_LARGE : READING_HEADERS);
}

static int on_body(http_parser *parser, const char *bytes, size_t size)
{
    struct reading *reading = parser->data;
    if (body_size(reading->request) + size > reading->settings->max_body_bytes)
        return news_tell(reading, READING_BODY_TOO_LARGE);
    if (!reading->request->body)
        reading->request->body = heap_check(evbuffer_new());
    heap_check(evbuffer_add(reading->request->body, bytes, size) == 0 ? reading : NULL);
    json_estimate_add(&reading->request->estimate, bytes, size);
    return 0;
}

static int on_whole(http_parser *parser)
{
    return news_tell(parser->data, READING_WHOLE);
}

enum reading_news reading_advance(struct reading *reading, struct evbuffer *input)
{
    static const http_parser_settings callbacks = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_headers,
        .on_body = on_body,
        .on_message_complete = on_whole,
    };
    reading->news = READING_NOTHING;
    http_parser_pause(&reading->parser, false);
    for (struct evbuffer_iovec piece; !reading->news && evbuffer_get_length(input) > 0;) {
        evbuffer_peek(input, -1, NULL, &piece, 1);
        reading->has_begun = true;
        evbuffer_drain(input, http_parser_execute(&reading->parser, &callbacks, piece.iov_base,
                                                  piece.iov_len));
        enum http_errno fault = HTTP_PARSER_ERRNO(&reading->parser);
        if (fault != HPE_OK && fault != HPE_PAUSED)
            return fault == HPE_HEADER_OVERFLOW ? READING_HEADERS_TOO_LARGE : READING_MALFORMED;
    }
    return reading->news;
}
