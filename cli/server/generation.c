/* Joins a connection to a reply. Every event for a generation ends in generation_advance, which may
 * free it. */
#include "cli/server/generation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/api/reply_memory.h"
#include "cli/base/wait.h"
#include "cli/http/refusals.h"
#include "cli/server/post_request.h"
#include "cli/server/sender.h"
#include "cli/server/submitter.h"

enum {
    /* The approximate size of a stream's JSON for a token, and for each of its logprobs. */
    TOKEN_JSON_BYTES = 160,
    LOGPROB_JSON_BYTES = 32,
};

struct generation {
    LIST_ENTRY(generation) link;
    TAILQ_ENTRY(generation) turn; /* in the server's `sending` list, while SENDER_READY */
    struct server *server;
    struct connection *connection; /* NULL once the response has ended, or the client has gone */
    struct charge charge;
    struct submitter submitter;
    struct api_reply *reply;
    struct sender sender;
    enum sender_state state;
    size_t unread_bytes; /* generated since its client last read anything */
    uint64_t read_bytes; /* the connection's `sent` at that time */
    double arrived_s;
    bool is_noted;
};

static void state_set(struct generation *generation, enum sender_state state)
{
    struct server *server = generation->server;
    if (generation->state == SENDER_READY)
        TAILQ_REMOVE(&server->sending, generation, turn);
    generation->state = state;
    generation->charge.stalled_s = state == SENDER_BLOCKED ? clock_now_s() : 0;
    if (state == SENDER_READY) {
        TAILQ_INSERT_TAIL(&server->sending, generation, turn);
        evtimer_add(server->sending_timer, &(struct timeval){0});
    }
}

/* Frees everything except what the engine's last events need. */
static void connection_release(struct generation *generation)
{
    generation->connection = NULL;
    state_set(generation, SENDER_DONE);
    sender_clear(&generation->sender);
    api_reply_discard(generation->reply);
    charge_leave(&generation->charge);
}

static void generation_free(struct generation *generation)
{
    LIST_REMOVE(generation, link);
    charge_close(&generation->charge);
    submitter_close(&generation->submitter);
    api_reply_destroy(generation->reply);
    free(generation);
}

/* Records the outcome in the log line and the metrics, once it is known. */
static void outcome_note(struct generation *generation)
{
    struct http_request *request = &generation->connection->request;
    const struct api_reply *reply = generation->reply;
    if (reply->failure) {
        snprintf(request->note, sizeof request->note, "%s",
                 troupe_status_name(reply->failure->status));
    } else if (!generation->is_noted && api_reply_is_over(reply)) {
        snprintf(request->note, sizeof request->note,
                 "prompt=%" PRIu64 " cached=%" PRIu64 " output=%" PRIu64,
                 reply->usage.prompt_tokens, reply->usage.cached_tokens,
                 reply->usage.output_tokens);
        histogram_add(&generation->server->metrics.request, clock_now_s() - generation->arrived_s,
                      1);
        generation->is_noted = true;
    }
}

/* A failure is sent at once, without waiting for the other prompts to be cancelled. */
static void response_advance(struct generation *generation)
{
    struct api_reply *reply = generation->reply;
    if (!generation->connection)
        return;
    outcome_note(generation);
    if (reply->failure && !generation->sender.has_begun) {
        connection_fail(generation->connection, reply->failure);
        connection_release(generation);
        return;
    }
    bool can_write = reply->options.is_streamed ? reply->started > 0 : api_reply_is_over(reply);
    if (can_write && generation->state == SENDER_WAITING)
        state_set(generation, sender_advance(&generation->sender, generation->connection));
    if (generation->state == SENDER_DONE)
        connection_release(generation);
}

static void generation_advance(struct generation *generation)
{
    response_advance(generation);
    if (!submitter_advance(&generation->submitter))
        response_advance(generation);
    if (!generation->connection && api_reply_is_over(generation->reply))
        generation_free(generation);
    else
        charge_set(&generation->charge, sizeof *generation + reply_bytes(generation->reply) +
                                            parsed_bytes(generation->submitter.parsed) +
                                            generation->sender.text.capacity +
                                            reply_writer_bytes(&generation->sender.writer));
}

static void on_abandon(void *handler)
{
    struct generation *generation = handler;
    api_reply_fail(generation->reply, &(struct failure){.status = TROUPE_CANCELLED});
    connection_release(generation);
    generation_advance(generation);
}

static void on_writable(void *handler)
{
    struct generation *generation = handler;
    if (generation->state == SENDER_BLOCKED)
        state_set(generation, SENDER_READY);
}

/* The client gets an error, unless it has received part of a JSON value or is not reading. Then it
 * is dropped. */
static void on_evict(void *holder)
{
    struct generation *generation = holder;
    struct sender *sender = &generation->sender;
    /* A sender stays blocked until the socket has taken all the output, not just some of it. */
    bool is_unread =
        generation->state == SENDER_BLOCKED || connection_is_blocked(generation->connection);
    if (sender->has_begun &&
        (!generation->reply->options.is_streamed || sender->is_mid_event || is_unread)) {
        connection_drop(generation->connection, DROPPED_FOR_MEMORY);
        return;
    }
    struct failure cause;
    refusal_of_eviction(&cause, &generation->charge);
    api_reply_fail(generation->reply, &cause);
    sender_clear(sender);
    api_reply_discard(generation->reply);
    state_set(generation, SENDER_WAITING);
    generation_advance(generation);
}

bool generations_send_next(struct server *server)
{
    struct generation *generation = TAILQ_FIRST(&server->sending);
    if (!generation)
        return false;
    state_set(generation, SENDER_WAITING);
    generation_advance(generation);
    return true;
}

static void latency_note(struct generation *generation, const troupe_event *event, double now_s)
{
    struct metrics *metrics = &generation->server->metrics;
    const struct reply_prompt *prompt = event->user_data;
    double *output_s = &prompt->choices[event->output->choice].output_s;
    size_t tokens = event->output->token_count;
    if (!generation->charge.has_output)
        histogram_add(&metrics->first_token, now_s - generation->arrived_s, 1);
    else if (*output_s > 0 && tokens > 0)
        histogram_add(&metrics->between_tokens, (now_s - *output_s) / (double)tokens, tokens);
    generation->charge.has_output = true;
    *output_s = now_s;
}

/* Only output that is generated while the client reads nothing counts, so a burst from the engine
 * cannot pass the limit. */
static bool is_over_max_unread(struct generation *generation, const troupe_output *output)
{
    uint64_t max = generation->server->settings->max_unread_bytes;
    if (generation->state != SENDER_BLOCKED ||
        generation->read_bytes != generation->connection->sent) {
        generation->read_bytes = generation->connection->sent;
        generation->unread_bytes = 0;
        return false;
    }
    size_t logprobs = (size_t)generation->reply->options.logprobs + 1;
    generation->unread_bytes +=
        output->token_count * (TOKEN_JSON_BYTES + logprobs * LOGPROB_JSON_BYTES);
    return max && generation->unread_bytes > max;
}

/* Checks the size of the prompt's scores, now that the engine has reported the prompt's length. */
static void scores_check(struct generation *generation, size_t prompt_tokens)
{
    struct failure cause;
    if (refusal_of_size(&cause, "the reply",
                        engine_bytes_of_scores(&generation->reply->options, prompt_tokens),
                        &generation->server->budget))
        api_reply_fail(generation->reply, &cause);
}

void generation_handle(const troupe_event *event)
{
    const struct reply_prompt *prompt = event->user_data;
    struct generation *generation = prompt->reply->context.owner;
    double now_s = clock_now_s();
    vllm_metrics_observe(&generation->server->metrics.vllm, event, generation->arrived_s, now_s);
    api_reply_handle(event);
    if (event->kind == TROUPE_EVENT_STARTED)
        scores_check(generation, event->prompt_token_count);
    if (event->kind == TROUPE_EVENT_OUTPUT && !generation->reply->failure) {
        latency_note(generation, event, now_s);
        if (is_over_max_unread(generation, event->output)) {
            connection_drop(generation->connection, "it left over --max-unread unread");
            return;
        }
    }
    generation_advance(generation);
}

static bool admission_check(const struct server *server, uint32_t key,
                            struct generation_request request, struct failure *cause)
{
    if (server->has_cancelled)
        return fail(cause, TROUPE_STOPPED, "the server is shutting down");
    uint64_t bytes = engine_bytes_at_submit(request.parsed) + 2 * request.parsed->size.tree_bytes +
                     reply_bytes_expected(request.api, request.parsed, request.prompt_tokens,
                                          server->session->info->max_context);
    return !refusal_of_size(cause, "the reply", bytes, &server->budget) &&
           submitter_check_room(server, key, cause);
}

void generation_start(struct server *server, struct connection *connection,
                      struct generation_request request)
{
    uint32_t key = connection->request.key;
    struct failure cause;
    if (!admission_check(server, key, request, &cause)) {
        parsed_destroy(request.parsed);
        connection_fail(connection, &cause);
        return;
    }
    struct generation *generation = alloc_zeroed(1, sizeof *generation);
    struct reply_context context = {server->session->engine, server->name, generation, request.api};
    struct api_reply *reply = api_reply_create(request.parsed, context);
    *generation = (struct generation){
        .server = server,
        .connection = connection,
        .reply = reply,
        .sender.writer = {.reply = reply},
        .arrived_s = connection->request.arrived_s,
    };
    LIST_INSERT_HEAD(&server->generations, generation, link);
    charge_open(&generation->charge, &server->budget, key, on_evict, generation);
    submitter_open(&generation->submitter, server, key, reply, request);
    connection->on_abandon = on_abandon;
    connection->on_writable = on_writable;
    connection->handler = generation;
    generation_advance(generation);
}

void generations_cancel(struct server *server)
{
    struct failure cause;
    failure_format(&cause, TROUPE_STOPPED, NULL, "the server shut down before this answer ended");
    for (struct generation *generation = LIST_FIRST(&server->generations), *next; generation;
         generation = next) {
        next = LIST_NEXT(generation, link);
        if (!api_reply_is_over(generation->reply))
            api_reply_fail(generation->reply, &cause);
        generation_advance(generation);
    }
}

void generations_free(struct server *server)
{
    for (struct generation *generation = LIST_FIRST(&server->generations), *next; generation;
         generation = next) {
        next = LIST_NEXT(generation, link);
        generation_free(generation);
    }
}
