/* Each handler responds at once, from the state of the server and its engine. */
#include "cli/server/status_routes.h"

#include <string.h>

#include "cli/http/response.h"
#include "cli/server/page.h"

const char *not_ready_reason(const struct server *server, struct failure *cause)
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

void health_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    struct failure cause;
    if (not_ready_reason(server, &cause) == cause.message)
        connection_fail(c, &cause);
    else if (!server->session || server->is_draining)
        status_respond(c, server->session ? "draining" : "loading");
    else
        replicas_respond(server, c);
}

/* DeepSpeed-MII answers only once its model has loaded, so its clients wait for this route. */
void healthz_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    struct failure cause;
    const char *reason = not_ready_reason(server, &cause);
    if (reason)
        connection_refuse(c, HTTP_UNAVAILABLE, "not_ready", "%s", reason);
    else
        connection_respond(c, HTTP_OK, "Content-Type: text/plain\r\n", "ok", strlen("ok"));
}

void ready_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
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

static void metrics_respond(const struct server *server, struct connection *c, bool has_vllm)
{
    struct buffer text = {0};
    metrics_write(server, &text);
    if (has_vllm && server->session)
        vllm_metrics_write(&server->metrics.vllm, server->session, server->name, &text);
    connection_respond(c, HTTP_OK, "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n",
                       text.bytes, text.size);
    buffer_free(&text);
}

void metrics_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    metrics_respond(server, c, true);
}

void own_metrics_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    metrics_respond(server, c, false);
}

void version_get(struct server *server, struct connection *c, const char *argument)
{
    (void)server, (void)argument;
    connection_respond_json(c, HTTP_OK, json_pack("{ss}", "version", troupe_version()));
}

void page_get(struct server *server, struct connection *c, const char *argument)
{
    (void)server, (void)argument;
    connection_respond(
        c, HTTP_OK,
        "Content-Type: text/html; charset=utf-8\r\n"
        "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; "
        "style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'\r\n",
        page_html, strlen(page_html));
}

static json_t *model_card(const struct server *server, const char *name)
{
    return json_pack("{so ss sI ss sI}", "id", json_string_lossy(name, strlen(name)), "object",
                     "model", "created", (json_int_t)server->started, "owned_by", "troupe",
                     "max_model_len", (json_int_t)server->session->info->max_context);
}

void model_get(struct server *server, struct connection *c, const char *name)
{
    connection_respond_json(c, HTTP_OK, model_card(server, name));
}

void models_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    json_t *cards = json_array();
    for (size_t i = 0; i < server->names.count; i++)
        json_array_append_new(cards, model_card(server, server->names.strings[i]));
    connection_respond_json(c, HTTP_OK, json_pack("{ss so}", "object", "list", "data", cards));
}

void tokenizer_info_get(struct server *server, struct connection *c, const char *argument)
{
    (void)argument;
    const troupe_tokenizer *tokenizer = troupe_engine_tokenizer(server->session->engine);
    if (!tokenizer) {
        connection_refuse(c, HTTP_BAD_REQUEST, troupe_status_name(TROUPE_UNSUPPORTED),
                          "this model has no tokenizer.json");
        return;
    }
    const char *info = troupe_tokenizer_info_json(tokenizer);
    connection_respond(c, HTTP_OK, JSON_HEADERS, info, strlen(info));
}
