/* Joins a connection to a reply. */
#include "cli/server/exchange.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/wait.h"
#include "cli/openai/shapes.h"
#include "cli/server/mii.h"

struct exchange {
    LIST_ENTRY(exchange) link;
    struct server *server;
    struct connection *connection; /* NULL once it has been answered, or has gone */
    enum exchange_kind kind;
    struct openai_reply *reply;
    struct buffer unsent; /* server-sent events */
    bool is_streaming;
    double arrived_s;
    double *output_s; /* for each choice, when it last had output */
    bool has_output;
};

static void exchange_free(struct exchange *exchange)
{
    LIST_REMOVE(exchange, link);
    openai_reply_destroy(exchange->reply);
    buffer_free(&exchange->unsent);
    free(exchange->output_s);
    free(exchange);
}

static void chunk_take(void *owner, json_t *chunk)
{
    struct exchange *exchange = owner;
    SCOPED char *text = json_to_text(chunk, JSON_COMPACT);
    if (exchange->connection)
        buffer_format(&exchange->unsent, "data: %s\n\n", text);
}

static void on_abandon(void *handler)
{
    struct exchange *exchange = handler;
    exchange->connection = NULL;
    openai_reply_fail(exchange->reply, &(struct failure){.status = TROUPE_CANCELLED});
}

static void stream_flush(struct exchange *exchange)
{
    if (!exchange->is_streaming)
        connection_stream_begin(exchange->connection);
    exchange->is_streaming = true;
    connection_stream_send(exchange->connection, exchange->unsent.bytes, exchange->unsent.size);
    buffer_free(&exchange->unsent);
}

static void stream_end(struct exchange *exchange)
{
    const struct openai_reply *reply = exchange->reply;
    if (reply->failure)
        chunk_take(exchange, openai_error_body(reply->failure));
    else if (reply->form.has_usage_chunk)
        chunk_take(exchange, shape_usage_chunk(reply));
    buffer_format(&exchange->unsent, "data: [DONE]\n\n");
    stream_flush(exchange);
    connection_stream_end(exchange->connection);
}

static void answer_end(struct exchange *exchange)
{
    struct connection *c = exchange->connection;
    struct openai_reply *reply = exchange->reply;
    troupe_usage usage = reply->usage;
    if (reply->failure) {
        snprintf(c->request.note, sizeof c->request.note, "%s",
                 troupe_status_name(reply->failure->status));
    } else {
        snprintf(c->request.note, sizeof c->request.note,
                 "prompt=%" PRIu64 " cached=%" PRIu64 " output=%" PRIu64, usage.prompt_tokens,
                 usage.cached_tokens, usage.output_tokens);
        histogram_add(&exchange->server->metrics.request, clock_now_s() - exchange->arrived_s, 1);
    }
    if (reply->failure && exchange->kind == EXCHANGE_MII)
        mii_rename_field(reply->failure);
    if (exchange->is_streaming)
        stream_end(exchange);
    else if (reply->failure)
        connection_fail(c, reply->failure);
    else
        connection_answer_json(
            c, HTTP_OK, exchange->kind == EXCHANGE_MII ? mii_shape(reply) : shape_whole(reply));
    exchange->connection = NULL;
}

/* A failure is told at once, without waiting for the other prompts to be cancelled. */
static void exchange_advance(struct exchange *exchange)
{
    const struct openai_reply *reply = exchange->reply;
    bool is_over = openai_reply_is_over(reply);
    if (exchange->connection && (reply->failure || is_over))
        answer_end(exchange);
    else if (exchange->connection && reply->form.is_streamed &&
             reply->started == reply->form.prompt_count)
        stream_flush(exchange);
    if (is_over)
        exchange_free(exchange);
}

static void latency_note(struct exchange *exchange, const troupe_event *event)
{
    struct metrics *metrics = &exchange->server->metrics;
    const struct reply_prompt *prompt = event->user_data;
    size_t index = (size_t)(prompt - exchange->reply->prompts) * exchange->reply->form.choices +
                   event->output->choice;
    double now_s = clock_now_s();
    size_t tokens = event->output->token_count;
    if (!exchange->has_output)
        histogram_add(&metrics->first_token, now_s - exchange->arrived_s, 1);
    else if (exchange->output_s[index] > 0 && tokens > 0)
        histogram_add(&metrics->between_tokens,
                      (now_s - exchange->output_s[index]) / (double)tokens, tokens);
    exchange->has_output = true;
    exchange->output_s[index] = now_s;
}

void exchange_hear(const troupe_event *event)
{
    struct exchange *exchange = openai_reply_hear(event)->setting.owner;
    if (event->kind == TROUPE_EVENT_OUTPUT)
        latency_note(exchange, event);
    exchange->server->prompts_in_flight -= event->kind == TROUPE_EVENT_FINISHED;
    exchange_advance(exchange);
}

static bool body_parse(const struct server *server, json_t *body, enum exchange_kind kind,
                       struct openai_request *parsed, struct failure *failure)
{
    const char *input = kind == EXCHANGE_CHAT  ? "messages"
                        : kind == EXCHANGE_MII ? "prompts"
                                               : "prompt";
    const json_t *given = json_object_get(body, input);
    if (!given || json_is_null(given))
        return fail_field(failure, input, "this route needs the field \"%s\"", input);
    const troupe_info *info = server->session->info;
    if (kind == EXCHANGE_MII ? !mii_request_parse(parsed, body, failure)
                             : !openai_request_parse(parsed, body, info, failure))
        return false;
    uint32_t most = server->settings->max_output;
    if (most && (!parsed->request.max_tokens || parsed->request.max_tokens > most))
        parsed->request.max_tokens = most;
    if (parsed->form.prompt_count <= info->max_queue)
        return true;
    openai_request_free(parsed);
    return fail_field(failure, input, "%s lists more than --max-queue, %u", input, info->max_queue);
}

void exchange_start(struct server *server, struct connection *connection, json_t *body,
                    enum exchange_kind kind)
{
    struct openai_request parsed;
    struct failure failure;
    if (!body_parse(server, body, kind, &parsed, &failure)) {
        connection_fail(connection, &failure);
        return;
    }
    struct exchange *exchange = heap_zeroed(1, sizeof *exchange);
    struct reply_setting setting = {server->session->engine, server->name, exchange, chunk_take};
    *exchange = (struct exchange){
        .server = server,
        .connection = connection,
        .kind = kind,
        .reply = openai_reply_create(&parsed.form, setting),
        .arrived_s = connection->request.arrived_s,
        .output_s =
            heap_zeroed((size_t)parsed.form.prompt_count * parsed.form.choices, sizeof(double)),
    };
    LIST_INSERT_HEAD(&server->exchanges, exchange, link);
    connection->on_abandon = on_abandon;
    connection->handler = exchange;
    if (!openai_reply_submit(exchange->reply, &parsed, server->session->queue, &failure))
        openai_reply_fail(exchange->reply, &failure);
    server->prompts_in_flight += exchange->reply->running;
    openai_request_free(&parsed);
    exchange_advance(exchange);
}

void exchanges_cancel(struct server *server)
{
    struct failure cause;
    failure_format(&cause, TROUPE_STOPPED, NULL, "the server shut down before this answer ended");
    for (struct exchange *exchange = LIST_FIRST(&server->exchanges), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        openai_reply_fail(exchange->reply, &cause);
        exchange_advance(exchange);
    }
}

void exchanges_free(struct server *server)
{
    for (struct exchange *exchange = LIST_FIRST(&server->exchanges), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        exchange_free(exchange);
    }
}
