/* Finds a request's headers, and frees it. */
#include "cli/http/request.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *http_header(const struct http_request *request, const char *name)
{
    const struct buffer *headers = &request->headers;
    for (size_t at = 0; at < headers->size;) {
        const char *each = headers->bytes + at;
        const char *value = each + strlen(each) + 1;
        if (strcasecmp(each, name) == 0)
            return value;
        at = (size_t)(value - headers->bytes) + strlen(value) + 1;
    }
    return NULL;
}

bool http_header_is(const struct http_request *request, const char *name, const char *value)
{
    const char *found = http_header(request, name);
    return found && strcasecmp(found, value) == 0;
}

void http_request_drop_body(struct http_request *request)
{
    if (request->body)
        evbuffer_free(request->body);
    request->body = NULL;
}

void http_request_free(struct http_request *request)
{
    free(request->path);
    buffer_free(&request->headers);
    http_request_drop_body(request);
    *request = (struct http_request){0};
}
