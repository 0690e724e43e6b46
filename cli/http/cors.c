/* Reads --allowed-origins, and compares a request's origin with it. */
#include "cli/http/cors.h"

#include <string.h>
#include <strings.h>

#define JSON_TYPE "application/json"
#define PREFLIGHT_MAX_AGE_S "600"

/* A browser sends an origin with no path, and without its scheme's default port. */
static bool origin_is_valid(const char *origin)
{
    size_t scheme_size = strspn(origin, ALPHANUMERICS "+-.");
    if (scheme_size == 0 || strncmp(origin + scheme_size, "://", 3) != 0)
        return false;
    const char *host = origin + scheme_size + 3;
    const char *port = strrchr(origin, ':');
    return text_is_made_of(host, ALPHANUMERICS "-._:[]") &&
           !(strncasecmp(origin, "http:", 5) == 0 && strcmp(port, ":80") == 0) &&
           !(strncasecmp(origin, "https:", 6) == 0 && strcmp(port, ":443") == 0);
}

static bool origin_add(struct cors *cors, const char *origin, struct failure *failure)
{
    bool is_any = strcmp(origin, "*") == 0;
    if (!is_any && !origin_is_valid(origin))
        return fail_usage(failure,
                          "--allowed-origins: \"%s\" is not an origin. Give *, or one such as "
                          "https://example.com or http://localhost:3000, with no path and no "
                          "default port",
                          origin);
    cors->allows_any |= is_any;
    if (!cors->origins)
        cors->origins = alloc_check(json_array());
    json_array_append_new(cors->origins, json_string(origin));
    return true;
}

static bool array_add(struct cors *cors, const char *text, struct failure *failure)
{
    json_t *array = json_loads(text, 0, NULL);
    bool is_strings = array != NULL;
    for (size_t i = 0; i < json_array_size(array); i++)
        is_strings &= json_is_string(json_array_get(array, i));
    bool ok = is_strings ||
              fail_usage(failure, "--allowed-origins: %s is not a JSON array of strings", text);
    for (size_t i = 0; ok && i < json_array_size(array); i++)
        ok = origin_add(cors, json_string_value(json_array_get(array, i)), failure);
    json_decref(array);
    return ok;
}

bool cors_init(struct cors *cors, const struct text_list *values, struct failure *failure)
{
    *cors = (struct cors){0};
    for (size_t i = 0; i < values->count; i++) {
        const char *value = values->strings[i];
        if (!(value[0] == '[' ? array_add : origin_add)(cors, value, failure))
            return false;
    }
    return true;
}

void cors_free(struct cors *cors)
{
    json_decref(cors->origins);
}

/* The value of Access-Control-Allow-Origin, or NULL if the request has no allowed origin. */
static const char *allowed_origin(const struct cors *cors, const struct http_request *request)
{
    const char *origin = http_header(request, "Origin");
    if (origin && cors->allows_any)
        return "*";
    for (size_t i = 0; origin && i < json_array_size(cors->origins); i++) {
        if (strcasecmp(origin, json_string_value(json_array_get(cors->origins, i))) == 0)
            return origin;
    }
    return NULL;
}

bool cors_is_preflight(const struct http_request *request)
{
    return request->method == HTTP_OPTIONS && http_header(request, "Origin") &&
           http_header(request, "Access-Control-Request-Method");
}

/* A browser sends Sec-Fetch-Site only to HTTPS and to loopback, and "same-site" covers the host's
 * other ports. So any POST that a page could have sent without a preflight counts too. */
static bool may_be_foreign(const struct http_request *request)
{
    if (http_header_is(request, "Sec-Fetch-Site", "cross-site"))
        return true;
    const char *type = http_header(request, "Content-Type");
    bool is_json = type && strncasecmp(type, JSON_TYPE, strlen(JSON_TYPE)) == 0;
    return request->method == HTTP_POST && !is_json && http_header(request, "Origin") &&
           !http_header_is(request, "Sec-Fetch-Site", "same-origin");
}

bool cors_forbids(const struct cors *cors, const struct http_request *request)
{
    if (cors_is_preflight(request))
        return !allowed_origin(cors, request);
    if (request->method == HTTP_GET || request->method == HTTP_HEAD || !may_be_foreign(request))
        return false;
    /* A browser adds a saved password by itself, even to a form, which needs no preflight. */
    return !allowed_origin(cors, request) || http_credentials(request, "Basic");
}

void cors_headers_write(const struct cors *cors, const struct http_request *request,
                        struct buffer *headers)
{
    const char *origin = allowed_origin(cors, request);
    if (cors->origins)
        buffer_append_text(headers, "Vary: Origin\r\n");
    if (!origin)
        return;
    buffer_format(headers, "Access-Control-Allow-Origin: %s\r\n", origin);
    if (!cors_is_preflight(request)) {
        buffer_append_text(headers, "Access-Control-Expose-Headers: Retry-After, X-Request-Id\r\n");
        return;
    }
    buffer_append_text(headers, "Access-Control-Allow-Methods: GET, POST, DELETE\r\n"
                                "Access-Control-Max-Age: " PREFLIGHT_MAX_AGE_S "\r\n");
    const char *names = http_header(request, "Access-Control-Request-Headers");
    if (names && text_is_made_of(names, ALPHANUMERICS "-_., "))
        buffer_format(headers, "Access-Control-Allow-Headers: %s\r\n", names);
}
