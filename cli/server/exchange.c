/* Joins a connection to a reply. Whatever happens to an exchange ends in exchange_advance, which
 * may free it. */
#include "cli/server/exchange.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/base/wait.h"
#include "cli/openai/reply_memory.h"
#include "cli/server/intake.h"
#include "cli/server/mii.h"
#include "cli/server/refusals.h"
#include "cli/server/sender.h"
#include "cli/server/window.h"

enum {
    /* About what a stream's JSON has for a token, and for each of its logprobs. */
    TOKEN_JSON_BYTES = 160,
    LOGPROB_JSON_BYTES = 32,
};

struct exchange {
    LIST_ENTRY(exchange) link;
    TAILQ_ENTRY(exchange) turn; /* while its state is SENDER_READY */
    struct server *server;
    struct connection *connection; /* NULL once it has been answered, or has gone */
    struct charge charge;
    bool is_mii;
    struct window window;
    struct openai_reply *reply;
    struct sender sender;
    enum sender_state state;
    size_t unread_bytes; /* generated since its client last read anything */
    uint64_t read_bytes; /* the connection's count at that time */
    double arrived_s;
    bool is_noted;
};

static void state_set(struct exchange *exchange, enum sender_state state)
{
    struct server *server = exchange->server;
    if (exchange->state == SENDER_READY)
        TAILQ_REMOVE(&server->sending, exchange, turn);
    exchange->state = state;
    exchange->charge.stalled_s = state == SENDER_BLOCKED ? clock_now_s() : 0;
    if (state == SENDER_READY) {
        TAILQ_INSERT_TAIL(&server->sending, exchange, turn);
        evtimer_add(server->sending_timer, &(struct timeval){0});
    }
}

/* Frees all but what the engine's last events need. */
static void connection_release(struct exchange *exchange)
{
    exchange->connection = NULL;
    state_set(exchange, SENDER_DONE);
    sender_clear(&exchange->sender);
    openai_reply_discard(exchange->reply);
    charge_leave(&exchange->charge);
}

static void exchange_free(struct exchange *exchange)
{
    LIST_REMOVE(exchange, link);
    charge_close(&exchange->charge);
    window_close(&exchange->window);
    openai_reply_destroy(exchange->reply);
    free(exchange);
}

/* For the log and the metrics, once the outcome is known. */
static void outcome_note(struct exchange *exchange)
{
    struct http_request *request = &exchange->connection->request;
    const struct openai_reply *reply = exchange->reply;
    if (reply->failure) {
        snprintf(request->note, sizeof request->note, "%s",
                 troupe_status_name(reply->failure->status));
    } else if (!exchange->is_noted && openai_reply_is_over(reply)) {
        snprintf(request->note, sizeof request->note,
                 "prompt=%" PRIu64 " cached=%" PRIu64 " output=%" PRIu64,
                 reply->usage.prompt_tokens, reply->usage.cached_tokens,
                 reply->usage.output_tokens);
        histogram_add(&exchange->server->metrics.request, clock_now_s() - exchange->arrived_s, 1);
        exchange->is_noted = true;
    }
}

/* A failure is told at once, without waiting for the other prompts to be cancelled. */
static void answer_advance(struct exchange *exchange)
{
    struct openai_reply *reply = exchange->reply;
    if (!exchange->connection)
        return;
    outcome_note(exchange);
    if (reply->failure && !exchange->sender.has_begun) {
        if (exchange->is_mii)
            mii_rename_field(reply->failure);
        connection_fail(exchange->connection, reply->failure);
        connection_release(exchange);
        return;
    }
    bool can_write = reply->form.is_streamed ? reply->started > 0 : openai_reply_is_over(reply);
    if (can_write && exchange->state == SENDER_WAITING)
        state_set(exchange, sender_advance(&exchange->sender, exchange->connection));
    if (exchange->state == SENDER_DONE)
        connection_release(exchange);
}

static void exchange_advance(struct exchange *exchange)
{
    answer_advance(exchange);
    if (!window_advance(&exchange->window))
        answer_advance(exchange);
    if (!exchange->connection && openai_reply_is_over(exchange->reply))
        exchange_free(exchange);
    else
        charge_set(&exchange->charge, sizeof *exchange + reply_bytes(exchange->reply) +
                                          parsed_bytes(exchange->window.parsed) +
                                          exchange->sender.text.capacity);
}

static void on_abandon(void *handler)
{
    struct exchange *exchange = handler;
    openai_reply_fail(exchange->reply, &(struct failure){.status = TROUPE_CANCELLED});
    connection_release(exchange);
    exchange_advance(exchange);
}

static void on_writable(void *handler)
{
    struct exchange *exchange = handler;
    if (exchange->state == SENDER_BLOCKED)
        state_set(exchange, SENDER_READY);
}

/* The client is told why, unless it has a part of a JSON value, or is not reading. */
static void on_evict(void *holder)
{
    struct exchange *exchange = holder;
    struct sender *sender = &exchange->sender;
    /* A sender stays blocked until the socket has taken all the output, not just some of it. */
    bool is_unread =
        exchange->state == SENDER_BLOCKED || connection_is_blocked(exchange->connection);
    if (sender->has_begun &&
        (!exchange->reply->form.is_streamed || sender->is_mid_event || is_unread)) {
        connection_drop(exchange->connection, DROPPED_FOR_MEMORY);
        return;
    }
    struct failure cause;
    refusal_of_eviction(&cause, &exchange->charge);
    openai_reply_fail(exchange->reply, &cause);
    sender_clear(sender);
    openai_reply_discard(exchange->reply);
    state_set(exchange, SENDER_WAITING);
    exchange_advance(exchange);
}

bool exchanges_send_next(struct server *server)
{
    struct exchange *exchange = TAILQ_FIRST(&server->sending);
    if (!exchange)
        return false;
    state_set(exchange, SENDER_WAITING);
    exchange_advance(exchange);
    return true;
}

static void latency_note(struct exchange *exchange, const troupe_event *event)
{
    struct metrics *metrics = &exchange->server->metrics;
    const struct reply_prompt *prompt = event->user_data;
    double *output_s = &prompt->choices[event->output->choice].output_s;
    double now_s = clock_now_s();
    size_t tokens = event->output->token_count;
    if (!exchange->charge.has_output)
        histogram_add(&metrics->first_token, now_s - exchange->arrived_s, 1);
    else if (*output_s > 0 && tokens > 0)
        histogram_add(&metrics->between_tokens, (now_s - *output_s) / (double)tokens, tokens);
    exchange->charge.has_output = true;
    *output_s = now_s;
}

/* Only what is generated while the client reads nothing counts, so no burst of ours does. */
static bool is_over_max_unread(struct exchange *exchange, const troupe_output *output)
{
    uint64_t most = exchange->server->settings->max_unread_bytes;
    if (exchange->state != SENDER_BLOCKED || exchange->read_bytes != exchange->connection->sent) {
        exchange->read_bytes = exchange->connection->sent;
        exchange->unread_bytes = 0;
        return false;
    }
    size_t logprobs = (size_t)exchange->reply->form.logprobs + 1;
    exchange->unread_bytes +=
        output->token_count * (TOKEN_JSON_BYTES + logprobs * LOGPROB_JSON_BYTES);
    return most && exchange->unread_bytes > most;
}

/* The engine has only now said how long the prompt is. */
static void scores_check(struct exchange *exchange, size_t prompt_tokens)
{
    struct failure cause;
    if (refusal_of_size(&cause, "the reply",
                        engine_bytes_of_scores(&exchange->reply->form, prompt_tokens),
                        &exchange->server->budget))
        openai_reply_fail(exchange->reply, &cause);
}

void exchange_handle(const troupe_event *event)
{
    struct exchange *exchange = openai_reply_handle(event)->setting.owner;
    if (event->kind == TROUPE_EVENT_STARTED)
        scores_check(exchange, event->prompt_token_count);
    if (event->kind == TROUPE_EVENT_OUTPUT && !exchange->reply->failure) {
        latency_note(exchange, event);
        if (is_over_max_unread(exchange, event->output)) {
            connection_drop(exchange->connection, "it left over --max-unread unread");
            return;
        }
    }
    exchange_advance(exchange);
}

static bool admission_check(const struct server *server, uint32_t key,
                            struct exchange_request request, struct failure *cause)
{
    if (server->has_cancelled)
        return fail(cause, TROUPE_STOPPED, "the server is shutting down");
    uint64_t bytes = engine_bytes_at_submit(request.parsed) + 2 * request.parsed->size.tree_bytes +
                     reply_bytes_expected(request.parsed, request.prompt_tokens,
                                          server->session->info->max_context);
    return !refusal_of_size(cause, "the reply", bytes, &server->budget) &&
           window_check_room(server, key, cause);
}

void exchange_start(struct server *server, struct connection *connection,
                    struct exchange_request request)
{
    uint32_t key = connection->request.key;
    struct failure cause;
    if (!admission_check(server, key, request, &cause)) {
        parsed_destroy(request.parsed);
        connection_fail(connection, &cause);
        return;
    }
    struct exchange *exchange = heap_zeroed(1, sizeof *exchange);
    struct reply_setting setting = {server->session->engine, server->name, exchange};
    struct openai_reply *reply = openai_reply_create(&request.parsed->form, setting);
    shape_plan_fn *plan = request.is_mii            ? mii_plan
                          : reply->form.is_streamed ? shape_plan_stream
                                                    : shape_plan_whole;
    *exchange = (struct exchange){
        .server = server,
        .connection = connection,
        .is_mii = request.is_mii,
        .reply = reply,
        .sender.writer = {.reply = reply, .plan = plan},
        .arrived_s = connection->request.arrived_s,
    };
    LIST_INSERT_HEAD(&server->exchanges, exchange, link);
    charge_open(&exchange->charge, &server->budget, key, on_evict, exchange);
    window_open(&exchange->window, server, key, reply, request);
    connection->on_abandon = on_abandon;
    connection->on_writable = on_writable;
    connection->handler = exchange;
    exchange_advance(exchange);
}

void exchanges_cancel(struct server *server)
{
    struct failure cause;
    failure_format(&cause, TROUPE_STOPPED, NULL, "the server shut down before this answer ended");
    for (struct exchange *exchange = LIST_FIRST(&server->exchanges), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        if (!openai_reply_is_over(exchange->reply))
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
