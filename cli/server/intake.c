/* Runs the steps, and answers when one fails. */
#include "cli/server/intake.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "cli/server/refusals.h"

enum {
    /* jansson's lexer and values, and the request's copies. */
    PARSING_BYTES_PER_BYTE = 6,
    /* At worst the text is one word, and each of its bytes a token. */
    TOKENIZING_BYTES_PER_BYTE = 32,
};

size_t intake_tokenizing_bytes(size_t text_bytes)
{
    return text_bytes * TOKENIZING_BYTES_PER_BYTE;
}

size_t parsed_bytes(const struct openai_request *parsed)
{
    return parsed ? sizeof *parsed + parsed->size.prompt_bytes + parsed->size.shared_bytes : 0;
}

void parsed_destroy(struct openai_request *parsed)
{
    if (parsed)
        openai_request_free(parsed);
    free(parsed);
}

size_t intake_bytes(const struct intake *intake)
{
    return sizeof *intake + evbuffer_get_length(intake->body) + parsed_bytes(intake->parsed);
}

/* ---- On a worker ---- */

void intake_continue(struct intake *intake, intake_step_fn *step, size_t work_bytes, size_t cost)
{
    intake->step = step;
    intake->step_work_bytes = work_bytes;
    intake->step_cost = cost;
}

bool intake_parse(struct intake *intake, json_t *body, const troupe_info *info)
{
    intake->parsed = heap_zeroed(1, sizeof *intake->parsed);
    return openai_request_parse(intake->parsed, body, info, &intake->failure);
}

static bool model_check(struct intake *intake, const json_t *model)
{
    const char *name = json_c_string(model);
    if (!model || json_is_null(model) || (name && !*name))
        return true;
    if (!name)
        return fail_field(&intake->failure, "model", "model must be a string without NUL");
    if (refusal_of_model(&intake->failure, name, intake->server->name))
        intake->failure_status = HTTP_NOT_FOUND;
    return !intake->failure_status;
}

static bool body_read(struct intake *intake)
{
    size_t size = evbuffer_get_length(intake->body);
    const char *text = size ? heap_check(evbuffer_pullup(intake->body, -1)) : "";
    json_t *body = json_parse_object(text, size, &intake->failure);
    evbuffer_drain(intake->body, size);
    bool is_read = body && model_check(intake, json_object_get(body, "model")) &&
                   intake->route->read(intake, body);
    json_decref(body);
    return is_read;
}

static void step_run(struct task *task)
{
    struct intake *intake = (struct intake *)task;
    intake_step_fn *step = intake->step;
    intake->step = NULL;
    intake->has_failed = !step(intake);
}

/* ---- On the loop ---- */

static void intake_free(struct intake *intake)
{
    charge_close(&intake->charge);
    evbuffer_free(intake->body);
    parsed_destroy(intake->parsed);
    if (intake->answer)
        evbuffer_free(intake->answer);
    free(intake);
}

static void on_abandon(void *handler)
{
    struct intake *intake = handler;
    intake->connection = NULL;
    charge_leave(&intake->charge);
    if (task_withdraw(&intake->task))
        intake_free(intake);
}

static void on_evict(void *holder)
{
    struct intake *intake = holder;
    struct failure cause;
    refusal_of_eviction(&cause, &intake->charge);
    connection_fail(intake->connection, &cause);
    on_abandon(intake);
}

/* Answers, or hands the connection on, or queues the next step. */
static void intake_advance(struct intake *intake)
{
    struct connection *connection = intake->connection;
    struct budget *budget = &intake->server->budget;
    charge_set(&intake->charge, intake_bytes(intake));
    size_t needed = intake->charge.bytes + intake->step_work_bytes;
    if (intake->failure_status) {
        connection_refuse(connection, intake->failure_status, "model_not_found", "%s",
                          intake->failure.message);
    } else if (intake->has_failed) {
        connection_fail(connection, &intake->failure);
    } else if (!intake->step) {
        charge_set(&intake->charge, 0);
        connection->on_abandon = NULL;
        intake->route->finish(intake, connection);
    } else if (refusal_of_size(&intake->failure, "the request", needed, budget)) {
        connection_refuse(connection, HTTP_TOO_LARGE, "too_large", "%s", intake->failure.message);
    } else {
        intake->task.work_bytes = intake->step_work_bytes;
        intake->task.cost = intake->step_cost;
        workers_add(intake->step_workers, &intake->task);
        return;
    }
    intake_free(intake);
}

static void step_done(struct task *task)
{
    struct intake *intake = (struct intake *)task;
    if (intake->connection)
        intake_advance(intake);
    else
        intake_free(intake);
}

void intake_start(struct server *server, struct connection *connection,
                  const struct intake_route *route)
{
    struct http_request *request = &connection->request;
    struct intake *intake = heap_zeroed(1, sizeof *intake);
    *intake = (struct intake){
        .task = {.run = step_run, .done = step_done, .charge = &intake->charge},
        .server = server,
        .route = route,
        .connection = connection,
        .step_workers = server->parse_workers,
        .body = request->body ? request->body : heap_check(evbuffer_new()),
    };
    request->body = NULL;
    charge_open(&intake->charge, &server->budget, request->key, on_evict, intake);
    connection->on_abandon = on_abandon;
    connection->handler = intake;
    size_t work_bytes =
        request->estimate.tree_bytes + PARSING_BYTES_PER_BYTE * evbuffer_get_length(intake->body);
    intake_continue(intake, body_read, work_bytes, work_bytes);
    intake_advance(intake);
}
