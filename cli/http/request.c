/* Reads a request's headers, and frees it. */
#include "cli/http/request.h"

#include <event2/buffer.h>
#include <event2/util.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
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

const char *http_credentials(const struct http_request *request, const char *scheme)
{
    const char *value = http_header(request, "Authorization");
    size_t size = strlen(scheme);
    if (!value || strncasecmp(value, scheme, size) != 0 || value[size] != ' ')
        return NULL;
    return value + size + strspn(value + size, " ");
}

const char *http_request_id(struct http_request *request)
{
    if (request->id[0])
        return request->id;
    const char *given = http_header(request, "X-Request-Id");
    if (given && strlen(given) <= REQUEST_ID_MAX_BYTES &&
        text_is_made_of(given, ALPHANUMERICS "-_.:")) {
        snprintf(request->id, sizeof request->id, "%s", given);
    } else {
        uint64_t bits[2];
        evutil_secure_rng_get_bytes(bits, sizeof bits);
        snprintf(request->id, sizeof request->id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    }
    return request->id;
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
    free(request->query);
    buffer_free(&request->headers);
    http_request_drop_body(request);
    *request = (struct http_request){0};
}
