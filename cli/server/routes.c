/* The table of routes, and the handlers of the GET routes. */
#include "cli/server/routes.h"

#include <string.h>

#include "cli/server/generation_routes.h"
#include "cli/server/keys.h"
#include "cli/server/page.h"
#include "cli/server/refusals.h"
#include "cli/server/token_routes.h"

typedef void get_fn(struct server *server, struct connection *connection);

/* The reason that no work can start, or NULL. */
static const char *not_ready_reason(const struct server *server, struct failure *cause)
{
    troupe_error *error;
    if (!server->session)
        return "the model is loading";
    if (server->is_draining)
        return "the server is shutting down";
    if (troupe_health(server->session->engine, &error) == TROUPE_OK)
        return NULL;
    fail_with(cause, error);
    return cause->message;
}

static void status_respond(struct connection *c, const char *status)
{
    connection_respond_json(c, HTTP_OK, json_pack("{ss}", "status", status));
}

static void replicas_respond(const struct server *server, struct connection *c)
{
    json_int_t ready = (json_int_t)troupe_stat(server->session->engine, "replicas_ready");
    json_int_t total = server->session->info->replicas;
    if (ready >= total)
        status_respond(c, "serving");
    else
        connection_respond_json(c, HTTP_OK,
                                json_pack("{ss sI sI}", "status", ready ? "degraded" : "recovering",
                                          "replicas_ready", ready, "replicas", total));
}

static void health_get(struct server *server, struct connection *c)
{
    struct failure cause;
    if (not_ready_reason(server, &cause) == cause.message)
        connection_fail(c, &cause);
    else if (!server->session || server->is_draining)
        status_respond(c, server->session ? "draining" : "loading");
    else
        replicas_respond(server, c);
}

static void ready_get(struct server *server, struct connection *c)
{
    struct failure cause;
    const char *reason = not_ready_reason(server, &cause);
    if (!reason && troupe_stat(server->session->engine, "replicas_ready") == 0)
        reason = "a rank is lost, and requests wait for it";
    if (!reason && server->queue.used == server->queue.total)
        reason = "the queue is full";
    if (reason)
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", reason);
    else
        status_respond(c, "ready");
}

static void metrics_get(struct server *server, struct connection *c)
{
    SCOPED char *text = metrics_write(server);
    connection_respond(c, HTTP_OK, "Content-Type: text/plain; version=0.0.4\r\n", text,
                       strlen(text));
}

static void page_get(struct server *server, struct connection *c)
{
    (void)server;
    connection_respond(
        c, HTTP_OK,
        "Content-Type: text/html; charset=utf-8\r\n"
        "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; "
        "style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'\r\n",
        page_html, strlen(page_html));
}

static json_t *model_card(const struct server *server)
{
    return json_pack("{so ss sI ss sI}", "id",
                     json_string_lossy(server->name, strlen(server->name)), "object", "model",
                     "created", (json_int_t)server->started, "owned_by", "troupe", "max_model_len",
                     (json_int_t)server->session->info->max_context);
}

static void model_get(struct server *server, struct connection *c)
{
    connection_respond_json(c, HTTP_OK, model_card(server));
}

static void models_get(struct server *server, struct connection *c)
{
    connection_respond_json(c, HTTP_OK,
                            json_pack("{ss s[o]}", "object", "list", "data", model_card(server)));
}

enum need {
    NEED_NOTHING, /* a health probe */
    NEED_KEY,
    NEED_ENGINE,
};

static const struct route {
    enum need need;
    const char *path; /* a final '*' stands for the model's name */
    get_fn *get;      /* a route has either `get` or `post` */
    const struct post_route *post;
} routes[] = {
    {NEED_NOTHING, "/health", .get = health_get},
    {NEED_NOTHING, "/ready", .get = ready_get},
    {NEED_KEY, "/metrics", .get = metrics_get},
    {NEED_KEY, "/", .get = page_get},
    {NEED_ENGINE, "/v1/models", .get = models_get},
    {NEED_ENGINE, "/v1/models/*", .get = model_get},
    {NEED_ENGINE, "/v1/chat/completions", .post = &route_chat},
    {NEED_ENGINE, "/v1/completions", .post = &route_completion},
    {NEED_ENGINE, "/mii/*", .post = &route_mii},
    {NEED_ENGINE, "/tokenize", .post = &route_tokenize},
    {NEED_ENGINE, "/detokenize", .post = &route_detokenize},
};

static const struct route *route_find(const char *path, const char **name)
{
    for (const struct route *route = routes; route < routes + sizeof routes / sizeof *routes;
         route++) {
        size_t size = strcspn(route->path, "*");
        *name = route->path[size] ? path + size : NULL;
        if (strncmp(path, route->path, size) == 0 && (route->path[size] || !path[size]))
            return route;
    }
    return NULL;
}

void routes_check_headers(struct connection *c)
{
    const struct server *server = c->shared->context;
    struct http_request *request = &c->request;
    const struct route *route = route_find(request->path, &(const char *){NULL});
    bool is_probe = route && route->need == NEED_NOTHING;
    request->is_routine = is_probe || (route && route->get == metrics_get);
    enum http_method method = request->method == HTTP_HEAD ? HTTP_GET : request->method;
    if (!is_probe && !keys_admit(&server->keys, &request->authorization, &request->key))
        connection_refuse(
            c, HTTP_UNAUTHORIZED, "invalid_api_key",
            "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`");
    else if (!route)
        connection_refuse(
            c, HTTP_NOT_FOUND, "not_found",
            "there is no such route. OpenAI's clients need a base URL that ends in /v1");
    else if (method != (route->get ? HTTP_GET : HTTP_POST))
        connection_refuse(c, HTTP_BAD_METHOD, "method_not_allowed", "this route takes %s",
                          route->get ? "GET" : "POST");
    else if (request->is_cross_site && method == HTTP_POST)
        connection_refuse(c, HTTP_FORBIDDEN, "cross_site",
                          "another site's page may not use this server");
}

void routes_handle(struct connection *c)
{
    struct server *server = c->shared->context;
    const char *name;
    const struct route *route = route_find(c->request.path, &name);
    struct failure cause;
    const char *reason = route->need == NEED_ENGINE ? not_ready_reason(server, &cause) : NULL;
    if (reason)
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", reason);
    else if (name && refusal_of_model(&cause, name, server->name))
        connection_refuse(c, HTTP_NOT_FOUND, "model_not_found", "%s", cause.message);
    else if (route->get)
        route->get(server, c);
    else if (!connection_admit(c))
        connection_refuse(c, HTTP_UNAVAILABLE, "too_many_connections",
                          "%u clients are being answered already%s. Try again, or raise "
                          "--max-connections",
                          c->shared->slots.held[c->request.key],
                          server->keys.size ? " with this API key" : "");
    else
        post_start(server, c, route->post);
}
