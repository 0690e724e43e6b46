/* The table of routes, and those that need no generating. */
#include "cli/server/routes.h"

#include <string.h>

#include "cli/server/errands.h"
#include "cli/server/exchange.h"
#include "cli/server/keys.h"
#include "cli/server/page.h"

/* `name` is the model's, if the path has it. `body` is NULL for a GET. */
typedef void route_fn(struct server *server, struct connection *connection, const char *name,
                      json_t *body);

/* Why no work can start, or NULL. */
static const char *obstacle_find(const struct server *server, struct failure *cause)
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

static void status_answer(struct connection *c, const char *status)
{
    connection_answer_json(c, HTTP_OK, json_pack("{ss}", "status", status));
}

static void health_get(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)name, (void)body;
    struct failure cause;
    if (obstacle_find(server, &cause) == cause.message)
        connection_fail(c, &cause);
    else if (!server->session || server->is_draining)
        status_answer(c, server->session ? "draining" : "loading");
    else
        status_answer(c, troupe_stat(server->session->engine, "replicas_ready") ? "serving"
                                                                                : "recovering");
}

static void ready_get(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)name, (void)body;
    struct failure cause;
    const char *obstacle = obstacle_find(server, &cause);
    if (!obstacle && troupe_stat(server->session->engine, "replicas_ready") == 0)
        obstacle = "a rank is lost, and requests wait for it";
    if (!obstacle && server->prompts_in_flight >= server->session->info->max_queue)
        obstacle = "the queue is full";
    if (obstacle)
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", obstacle);
    else
        status_answer(c, "ready");
}

static void metrics_get(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)name, (void)body;
    SCOPED char *text = metrics_write(server);
    connection_answer(c, HTTP_OK, "Content-Type: text/plain; version=0.0.4\r\n", text,
                      strlen(text));
}

static void page_get(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)server, (void)name, (void)body;
    connection_answer(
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

static void models_get(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)body;
    json_t *card = model_card(server);
    connection_answer_json(c, HTTP_OK,
                           name ? card : json_pack("{ss s[o]}", "object", "list", "data", card));
}

static void chat_post(struct server *server, struct connection *c, const char *name, json_t *body)
{
    (void)name;
    exchange_start(server, c, body, EXCHANGE_CHAT);
}

static void completion_post(struct server *server, struct connection *c, const char *name,
                            json_t *body)
{
    exchange_start(server, c, body, name ? EXCHANGE_MII : EXCHANGE_COMPLETION);
}

static void tokenize_post(struct server *server, struct connection *c, const char *name,
                          json_t *body)
{
    (void)name;
    errands_add(server->errands, c, body, server->session->engine,
                strcmp(c->request.path, "/detokenize") == 0);
}

enum need {
    NEED_NOTHING, /* a probe */
    NEED_KEY,
    NEED_ENGINE,
};

static const struct route {
    enum http_method method;
    enum need need;
    const char *path; /* a '*' at its end is the model's name */
    route_fn *run;
} routes[] = {
    {HTTP_GET, NEED_NOTHING, "/health", health_get},
    {HTTP_GET, NEED_NOTHING, "/ready", ready_get},
    {HTTP_GET, NEED_KEY, "/metrics", metrics_get},
    {HTTP_GET, NEED_KEY, "/", page_get},
    {HTTP_GET, NEED_ENGINE, "/v1/models", models_get},
    {HTTP_GET, NEED_ENGINE, "/v1/models/*", models_get},
    {HTTP_POST, NEED_ENGINE, "/v1/chat/completions", chat_post},
    {HTTP_POST, NEED_ENGINE, "/v1/completions", completion_post},
    {HTTP_POST, NEED_ENGINE, "/mii/*", completion_post},
    {HTTP_POST, NEED_ENGINE, "/tokenize", tokenize_post},
    {HTTP_POST, NEED_ENGINE, "/detokenize", tokenize_post},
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

void routes_screen(struct connection *c)
{
    const struct server *server = c->shared->context;
    struct http_request *request = &c->request;
    const struct route *route = route_find(request->path, &(const char *){NULL});
    bool is_probe = route && route->need == NEED_NOTHING;
    request->is_routine = is_probe || (route && route->run == metrics_get);
    enum http_method method = request->method == HTTP_HEAD ? HTTP_GET : request->method;
    if (!is_probe && !keys_admit(&server->keys, &request->authorization))
        connection_refuse(
            c, HTTP_UNAUTHORIZED, "invalid_api_key",
            "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`");
    else if (!route)
        connection_refuse(
            c, HTTP_NOT_FOUND, "not_found",
            "there is no such route. OpenAI's clients need a base URL that ends in /v1");
    else if (method != route->method)
        connection_refuse(c, HTTP_BAD_METHOD, "method_not_allowed", "this route takes %s",
                          http_method_str(route->method));
    else if (request->is_cross_site && method == HTTP_POST)
        connection_refuse(c, HTTP_FORBIDDEN, "cross_site",
                          "another site's page may not use this server");
    else if (c->is_in_excess && !is_probe)
        connection_refuse(c, HTTP_UNAVAILABLE, "too_many_connections",
                          "there are %u connections already. Try again, or raise --max-connections",
                          server->listener.most);
}

void routes_handle(struct connection *c)
{
    struct server *server = c->shared->context;
    const struct http_request *request = &c->request;
    const char *name;
    const struct route *route = route_find(request->path, &name);
    struct failure failure;
    const char *obstacle = route->need == NEED_ENGINE ? obstacle_find(server, &failure) : NULL;
    if (obstacle) {
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", obstacle);
        return;
    }
    bool has_body = route->method == HTTP_POST;
    json_t *body = has_body ? json_parse_object(request->body.size ? request->body.bytes : "",
                                                request->body.size, &failure)
                            : NULL;
    const char *model = name ? name : json_string_value(json_object_get(body, "model"));
    if (has_body && !body)
        connection_fail(c, &failure);
    else if (model && (name || *model) && strcmp(model, server->name) != 0)
        connection_refuse(c, HTTP_NOT_FOUND, "model_not_found",
                          "the model \"%.200s\" is not served here. This one is \"%s\"", model,
                          server->name);
    else
        route->run(server, c, name, body);
    json_decref(body);
}
