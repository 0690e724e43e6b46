/* Runs a POST's steps on the workers, and sends an error response if one fails. */
#include "cli/server/post_request.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/http/refusals.h"
#include "cli/server/model_names.h"

enum {
    /* jansson's lexer and values, and the request's copies. */
    PARSING_BYTES_PER_BYTE = 6,
    /* At worst the text is one word, and each of its bytes a token. */
    TOKENIZING_BYTES_PER_BYTE = 32,
};

size_t post_tokenizing_bytes(size_t text_bytes)
{
    return text_bytes * TOKENIZING_BYTES_PER_BYTE;
}

size_t parsed_bytes(const struct api_request *parsed)
{
    return parsed ? sizeof *parsed + parsed->size.prompt_bytes + parsed->size.shared_bytes +
                        origins_bytes(&parsed->origins) + (parsed->state ? parsed->state->bytes : 0)
                  : 0;
}

void parsed_destroy(struct api_request *parsed)
{
    if (parsed)
        api_request_free(parsed);
    free(parsed);
}

size_t post_bytes(const struct post_request *post)
{
    return sizeof *post + evbuffer_get_length(post->body) + parsed_bytes(post->parsed);
}

/* ---- On a worker thread ---- */

void post_continue(struct post_request *post, post_step_fn *step, size_t work_bytes, size_t cost)
{
    post->step = step;
    post->step_work_bytes = work_bytes;
    post->step_cost = cost;
}

bool post_parse(struct post_request *post, json_t *body)
{
    post->parsed = alloc_zeroed(1, sizeof *post->parsed);
    return api_request_parse(post->parsed, body, post->server->session->info, &post->failure);
}

bool post_parse_api(struct post_request *post, json_t *body)
{
    struct parse_context context = {
        .info = post->server->session->info,
        .store = post->server->response_store,
        .key = post->key,
        .spare_bytes = post->spare_bytes,
    };
    post->parsed = alloc_zeroed(1, sizeof *post->parsed);
    if (post->route->api->parse(post->parsed, body, &context, &post->failure))
        return true;
    parsed_destroy(post->parsed);
    post->parsed = NULL;
    post->spare_bytes = MAX(post->spare_bytes, context.wanted_bytes);
    post->failure_status = context.error_status;
    post->failure_code = context.error_code;
    return false;
}

static bool model_check(struct post_request *post, const json_t *model)
{
    const char *name = json_c_string(model);
    if (!model || json_is_null(model) || (name && !*name))
        return true;
    if (!name)
        return fail_field(&post->failure, "model", "model must be a string without NUL");
    if (refusal_of_model(&post->failure, name, post->server)) {
        post->failure_status = HTTP_NOT_FOUND;
        post->failure_code = "model_not_found";
    }
    return !post->failure_status;
}

static bool body_read(struct post_request *post)
{
    size_t size = evbuffer_get_length(post->body);
    const char *text = size ? alloc_check(evbuffer_pullup(post->body, -1)) : "";
    json_t *body = json_parse_object(text, size, &post->failure);
    size_t spare_bytes = post->spare_bytes;
    bool is_read =
        body && model_check(post, json_object_get(body, "model")) && post->route->read(post, body);
    json_decref(body);
    if (post->spare_bytes == spare_bytes) {
        evbuffer_drain(post->body, size);
        return is_read;
    }
    size_t work_bytes = post->step_work_bytes + post->spare_bytes - spare_bytes;
    post_continue(post, body_read, work_bytes, work_bytes);
    return true;
}

static void step_run(struct task *task)
{
    struct post_request *post = (struct post_request *)task;
    post_step_fn *step = post->step;
    post->step = NULL;
    post->has_failed = !step(post);
}

/* ---- On the event loop ---- */

static void post_free(struct post_request *post)
{
    charge_close(&post->charge);
    evbuffer_free(post->body);
    parsed_destroy(post->parsed);
    if (post->response)
        evbuffer_free(post->response);
    free(post);
}

static void on_abandon(void *handler)
{
    struct post_request *post = handler;
    post->connection = NULL;
    charge_leave(&post->charge);
    if (task_withdraw(&post->task))
        post_free(post);
}

static void on_evict(void *holder)
{
    struct post_request *post = holder;
    struct failure cause;
    refusal_of_eviction(&cause, &post->charge);
    connection_fail(post->connection, &cause);
    on_abandon(post);
}

/* Sends an error, or calls the route's `finish`, or queues the next step. */
static void post_advance(struct post_request *post)
{
    struct connection *connection = post->connection;
    struct budget *budget = &post->server->budget;
    charge_set(&post->charge, post_bytes(post));
    size_t needed = post->charge.bytes + post->step_work_bytes;
    if (post->failure_status) {
        struct http_error error = {post->failure_status, post->failure_code, post->failure.field,
                                   post->failure.message};
        connection_respond_error(connection, error);
    } else if (post->has_failed) {
        connection_fail(connection, &post->failure);
    } else if (!post->step) {
        charge_set(&post->charge, 0);
        connection->on_abandon = NULL;
        post->route->finish(post, connection);
    } else if (refusal_of_size(&post->failure, "the request", needed, budget)) {
        connection_refuse(connection, HTTP_TOO_LARGE, "too_large", "%s", post->failure.message);
    } else {
        post->task.work_bytes = post->step_work_bytes;
        post->task.cost = post->step_cost;
        workers_add(post->step_workers, &post->task);
        return;
    }
    post_free(post);
}

static void step_done(struct task *task)
{
    struct post_request *post = (struct post_request *)task;
    if (post->connection)
        post_advance(post);
    else
        post_free(post);
}

void post_start(struct server *server, struct connection *connection,
                const struct post_route *route)
{
    struct http_request *request = &connection->request;
    struct post_request *post = alloc_zeroed(1, sizeof *post);
    *post = (struct post_request){
        .task = {.run = step_run, .done = step_done, .charge = &post->charge},
        .server = server,
        .route = route,
        .key = request->key,
        .connection = connection,
        .step_workers = server->parse_workers,
        .body = request->body ? request->body : alloc_check(evbuffer_new()),
    };
    request->body = NULL;
    charge_open(&post->charge, &server->budget, request->key, on_evict, post);
    connection->on_abandon = on_abandon;
    connection->handler = post;
    size_t work_bytes =
        request->estimate.tree_bytes + PARSING_BYTES_PER_BYTE * evbuffer_get_length(post->body);
    post_continue(post, body_read, work_bytes, work_bytes);
    post_advance(post);
}
