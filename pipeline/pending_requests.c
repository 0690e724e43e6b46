/* Passes a stage's requests to their engines, and collects the results. A submission waits in its
 * engine's client until the engine has room. It stays in the list, in the order of submission,
 * until the stage takes its answer. */
#include "pipeline/pending_requests.h"

#include "engine/sized.h"
#include "runtime/allocator.h"

/* A busy engine is polled, because nothing wakes this stage when another user's request ends. */
#define BUSY_RETRY_NS (5 * NS_PER_MS)

#define FOR_EACH_CLIENT(client, pending)           \
    for (__auto_type(client) = (pending)->clients; \
         (client) < (pending)->clients + (pending)->client_count; (client)++)

static const struct error engine_closed = {TROUPE_STOPPED, .message = "the engine has been closed"};

/* Marks the submission as answered. The caller has set its result or its error. */
static void submission_finish(struct submission *submission)
{
    result_builder_close(&submission->result_builder);
    if (submission->copy)
        request_free(submission->copy);
    submission->copy = NULL;
    submission->client = NULL;
}

void submission_free(const struct pending_requests *pending, struct submission *submission)
{
    submission_finish(submission);
    troupe_result_release(submission->result);
    item_free(submission->note);
    allocator_free(pending->allocator, submission);
}

/* False if the submission must wait. Otherwise it is in the engine, or has its error. */
static bool submission_send(struct pending_requests *pending, struct submission *submission,
                            troupe_request params)
{
    if (pending->in_engines == pending->limit)
        return false;
    params.user_data = submission;
    struct error refusal;
    if (queue_submit(submission->client->queue, &params, &submission->id, &refusal)) {
        pending->in_engines++;
        return true;
    }
    if (refusal.status == TROUPE_BUSY)
        return false;
    submission->error = refusal;
    submission_finish(submission);
    return true;
}

/* False if memory ran out. */
static bool submission_begin(struct pending_requests *pending, struct submission *submission,
                             const troupe_request *given)
{
    struct engine_client *client = submission->client;
    const struct vocabulary *vocabulary = client->queue ? &client->engine->config.vocabulary : NULL;
    troupe_request params;
    if (!vocabulary)
        submission->error = engine_closed;
    if (!vocabulary || !sized_read_request(&params, given, &submission->error) ||
        !request_check(&params, vocabulary, &submission->error)) {
        submission_finish(submission);
        return true;
    }
    if (!result_builder_open(&submission->result_builder, pending->allocator, &params,
                             &submission->error))
        return false;
    if (!client->waiting && submission_send(pending, submission, params))
        return true;
    submission->copy = request_new(&params, vocabulary, pending->allocator);
    if (!submission->copy)
        return false;
    *(client->waiting ? client->waiting_end : &client->waiting) = submission;
    client->waiting_end = &submission->next_waiting;
    return true;
}

static struct engine_client *client_find(struct pending_requests *pending,
                                         const troupe_engine *engine)
{
    FOR_EACH_CLIENT (client, pending) {
        if (client->engine == engine)
            return client;
    }
    return NULL;
}

bool pending_requests_submit(struct pending_requests *pending, troupe_engine *engine,
                             const troupe_request *request, troupe_item note, struct error *error)
{
    struct engine_client *client = client_find(pending, engine);
    if (!client)
        return error_invalid(error, "engines", "it submitted to an engine that is not in its list");
    struct submission *submission = allocator_new(pending->allocator, 1, sizeof *submission);
    if (!submission)
        return error_no_memory(error);
    submission->client = client;
    submission->note = item_new(pending->allocator, note, error);
    if (!submission->note ||
        !(submission_begin(pending, submission, request) || error_no_memory(error))) {
        submission_free(pending, submission);
        return false;
    }
    submission->previous = pending->last;
    *(pending->last ? &pending->last->next : &pending->first) = submission;
    pending->last = submission;
    pending->count++;
    return true;
}

static void event_handle(struct pending_requests *pending, const troupe_event *event)
{
    struct submission *submission = event->user_data;
    bool is_ok = submission->error.status == TROUPE_OK;
    if (is_ok && !result_builder_add(&submission->result_builder, event, &submission->error)) {
        is_ok = false;
        engine_cancel(submission->client->engine, submission->id);
    }
    if (event->kind != TROUPE_EVENT_FINISHED)
        return;
    if (is_ok)
        submission->result = result_builder_finish(&submission->result_builder, &submission->error);
    submission_finish(submission);
    submission->id = 0;
    pending->in_engines--;
}

static void client_read(struct pending_requests *pending, struct engine_client *client)
{
    troupe_event *event;
    while (client->queue->in_flight > 0 && troupe_next(client->queue, 0, &event) == TROUPE_OK) {
        event_handle(pending, event);
        troupe_event_release(event);
    }
}

static void client_close(struct pending_requests *pending, struct engine_client *client)
{
    queue_close_for_stage(client->queue);
    client->queue = NULL;
    client->waiting = NULL;
    for (struct submission *submission = pending->first; submission;
         submission = submission->next) {
        if (submission->client != client)
            continue;
        pending->in_engines -= submission->id != 0;
        submission->error = engine_closed;
        submission_finish(submission);
    }
}

uint64_t pending_requests_work(struct pending_requests *pending, uint64_t now_ns)
{
    FOR_EACH_CLIENT (client, pending) {
        if (client->queue)
            client_read(pending, client);
        if (client->queue && client->engine->closing)
            client_close(pending, client);
    }
    bool is_refused = false;
    FOR_EACH_CLIENT (client, pending) {
        while (client->waiting &&
               submission_send(pending, client->waiting, client->waiting->copy->params))
            client->waiting = client->waiting->next_waiting;
        is_refused |= client->waiting && pending->in_engines < pending->limit;
    }
    return is_refused ? now_ns + BUSY_RETRY_NS : ACTOR_IDLE;
}

struct submission *pending_requests_take(struct pending_requests *pending)
{
    struct submission *submission = pending->first;
    while (pending->any_order && submission && submission->client)
        submission = submission->next;
    if (!submission || submission->client)
        return NULL;
    *(submission->previous ? &submission->previous->next : &pending->first) = submission->next;
    *(submission->next ? &submission->next->previous : &pending->last) = submission->previous;
    pending->count--;
    return submission;
}

size_t pending_requests_pollfds(const struct pending_requests *pending, struct pollfd *descriptors)
{
    size_t count = 0;
    /* Skip an idle queue: its descriptor is always readable once its engine has stopped. */
    FOR_EACH_CLIENT (client, pending) {
        if (client->queue && client->queue->in_flight > 0)
            descriptors[count++] = (struct pollfd){client->queue->inbox.fd, POLLIN, 0};
    }
    return count;
}

bool pending_requests_open(struct pending_requests *pending, const troupe_stage_options *options,
                           const troupe_allocator *allocator, struct stage_hooks hooks,
                           struct error *error)
{
    pending->allocator = allocator;
    pending->limit = options->max_requests;
    pending->any_order = options->any_order;
    for (size_t i = 0; i < options->engine_count; i++) {
        troupe_engine *engine = options->engines[i];
        if (client_find(pending, engine))
            continue;
        troupe_queue *queue = queue_open_for_stage(engine, pending->limit, hooks, error);
        if (!queue)
            return false;
        pending->clients[pending->client_count++] = (struct engine_client){engine, .queue = queue};
    }
    return true;
}

void pending_requests_close(struct pending_requests *pending)
{
    FOR_EACH_CLIENT (client, pending) {
        if (client->queue)
            client_close(pending, client);
    }
    for (struct submission *submission = pending_requests_take(pending); submission;
         submission = pending_requests_take(pending))
        submission_free(pending, submission);
}
