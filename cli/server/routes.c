/* The table of routes, and the checks that every request passes before its handler. */
#include "cli/server/routes.h"

#include <string.h>

#include "cli/api/errors.h"
#include "cli/api/messages/messages.h"
#include "cli/http/response.h"
#include "cli/server/generation_routes.h"
#include "cli/server/keys.h"
#include "cli/server/model_names.h"
#include "cli/server/response_routes.h"
#include "cli/server/status_routes.h"
#include "cli/server/token_routes.h"

enum need {
    NEED_NOTHING, /* a health probe, or a preflight */
    NEED_KEY,
    NEED_ENGINE,
    NEED_MODEL, /* the engine, and one of the model's names as the argument */
};

/* The first row that matches is used. */
static const struct route {
    enum need need;
    enum http_method method;
    const char *path; /* a final '*' stands for any text, which is the argument */
    route_fn *handle; /* a route has either `handle` or `post` */
    const struct post_route *post;
    http_error_fn *error_form; /* for this path and those under it. Default: OpenAI's */
    /* Its response may be large, so it takes a slot of --max-connections, as a POST does. */
    bool is_large;
} routes[] = {
    {NEED_NOTHING, HTTP_GET, "/health", .handle = health_get},
    {NEED_NOTHING, HTTP_GET, "/healthz", .handle = healthz_get},
    {NEED_NOTHING, HTTP_GET, "/ready", .handle = ready_get},
    {NEED_KEY, HTTP_GET, "/metrics", .handle = metrics_get},
    {NEED_KEY, HTTP_GET, "/metrics/troupe", .handle = own_metrics_get},
    {NEED_KEY, HTTP_GET, "/version", .handle = version_get},
    {NEED_KEY, HTTP_GET, "/", .handle = page_get},
    {NEED_ENGINE, HTTP_GET, "/v1/models", .handle = models_get},
    {NEED_MODEL, HTTP_GET, "/v1/models/*", .handle = model_get},
    {NEED_ENGINE, HTTP_POST, "/v1/chat/completions", .post = &route_chat},
    {NEED_ENGINE, HTTP_POST, "/v1/completions", .post = &route_completion},
    {NEED_ENGINE, HTTP_POST, "/v1/messages", .post = &route_messages,
     .error_form = anthropic_error_form},
    {NEED_ENGINE, HTTP_POST, "/v1/messages/count_tokens", .post = &route_messages_count},
    {NEED_ENGINE, HTTP_POST, "/v1/responses", .post = &route_responses},
    {NEED_ENGINE, HTTP_POST, "/v1/responses/input_tokens", .post = &route_responses_count},
    {NEED_KEY, HTTP_GET, "/v1/responses/*", .handle = response_get, .is_large = true},
    {NEED_KEY, HTTP_DELETE, "/v1/responses/*", .handle = response_delete},
    {NEED_MODEL, HTTP_POST, "/mii/*", .post = &route_mii},
    {NEED_ENGINE, HTTP_GET, "/tokenizer_info", .handle = tokenizer_info_get, .is_large = true},
    {NEED_ENGINE, HTTP_POST, "/tokenize", .post = &route_tokenize},
    {NEED_ENGINE, HTTP_POST, "/detokenize", .post = &route_detokenize},
    {0},
};

static bool path_matches(const struct route *route, const char *path)
{
    size_t size = strcspn(route->path, "*");
    return strncmp(path, route->path, size) == 0 && (route->path[size] || !path[size]);
}

static void preflight_respond(struct server *server, struct connection *c, const char *argument)
{
    (void)server, (void)argument;
    connection_respond_empty(c);
}

static const struct route *route_find(const struct http_request *request)
{
    /* A preflight passes for any path, so that the page can then read a 404. */
    static const struct route preflight = {NEED_NOTHING, HTTP_OPTIONS, "*",
                                           .handle = preflight_respond};
    if (cors_is_preflight(request))
        return &preflight;
    enum http_method method = request->method == HTTP_HEAD ? HTTP_GET : request->method;
    for (const struct route *route = routes; route->path; route++) {
        if (route->method == method && path_matches(route, request->path))
            return route;
    }
    return NULL;
}

/* The methods that a path takes, as in "GET, DELETE", for the caller to free; or NULL if none. */
static char *methods_list(const char *path)
{
    struct buffer list = {0};
    for (const struct route *route = routes; route->path; route++) {
        const char *method = http_method_str(route->method);
        if (path_matches(route, path) && !(list.size && strstr(list.bytes, method)))
            buffer_format(&list, "%s%s", list.size ? ", " : "", method);
    }
    return list.bytes;
}

static http_error_fn *error_form_find(const char *path)
{
    for (const struct route *route = routes; route->path; route++) {
        size_t size = strlen(route->path);
        bool is_under = strncmp(path, route->path, size) == 0 && path[size] == '/';
        if (route->error_form && (is_under || path_matches(route, path)))
            return route->error_form;
    }
    return openai_error_form;
}

void routes_respond_error(struct connection *c, const struct http_error *error)
{
    const char *path = c->request.path ? c->request.path : "";
    struct buffer headers = {0};
    buffer_append_text(&headers, JSON_HEADERS);
    /* With Basic, a browser asks for the key, and sends it with the page's own requests. */
    if (error->status == HTTP_UNAUTHORIZED)
        buffer_format(&headers, "WWW-Authenticate: %s\r\n",
                      strcmp(path, "/") == 0 ? "Basic realm=\"Troupe\"" : "Bearer");
    SCOPED char *methods = error->status == HTTP_BAD_METHOD ? methods_list(path) : NULL;
    if (methods)
        buffer_format(&headers, "Allow: %s\r\n", methods);
    SCOPED char *text = json_to_text(error_form_find(path)(error), JSON_COMPACT);
    connection_respond(c, error->status, headers.bytes, text, strlen(text));
    buffer_free(&headers);
}

static void unrouted_refuse(struct connection *c)
{
    SCOPED char *methods = methods_list(c->request.path);
    if (methods)
        connection_refuse(c, HTTP_BAD_METHOD, "method_not_allowed", "this route takes %s", methods);
    else
        connection_refuse(c, HTTP_NOT_FOUND, "not_found",
                          "there is no such route. OpenAI's clients need a base URL that ends in "
                          "/v1, and Anthropic's need one that does not");
}

void routes_check_headers(struct connection *c)
{
    const struct server *server = c->shared->context;
    struct http_request *request = &c->request;
    const struct route *route = route_find(request);
    bool is_open = route && route->need == NEED_NOTHING;
    request->is_routine =
        is_open || (route && (route->handle == metrics_get || route->handle == own_metrics_get));
    if (!is_open && !keys_admit(&server->keys, request))
        connection_refuse(
            c, HTTP_UNAUTHORIZED, "invalid_api_key",
            "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`");
    else if (!route)
        unrouted_refuse(c);
    else if (cors_forbids(&c->shared->cors, request))
        connection_refuse(c, HTTP_FORBIDDEN, "cross_site",
                          "another site's page may use this server only if --allowed-origins names "
                          "it, and never with Basic authentication");
}

void routes_handle(struct connection *c)
{
    struct server *server = c->shared->context;
    const struct route *route = route_find(&c->request);
    const char *argument = c->request.path + strcspn(route->path, "*");
    struct failure cause;
    const char *reason = route->need >= NEED_ENGINE ? not_ready_reason(server, &cause) : NULL;
    if (reason)
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", reason);
    else if (route->need == NEED_MODEL && refusal_of_model(&cause, argument, server))
        connection_refuse(c, HTTP_NOT_FOUND, "model_not_found", "%s", cause.message);
    else if ((route->post || route->is_large) && !connection_admit(c))
        connection_refuse(c, HTTP_UNAVAILABLE, "too_many_connections",
                          "%u clients are being answered already%s. Try again, or raise "
                          "--max-connections",
                          c->shared->slots.held[c->request.key],
                          server->keys.size ? " with this API key" : "");
    else if (route->handle)
        route->handle(server, c, argument);
    else
        post_start(server, c, route->post);
}
