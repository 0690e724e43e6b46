/* An ask waits at its port, goes into the engine, and is answered. It stays in the desk's list, in
 * the order of submission, until it is taken. */
#include "pipeline/pending_requests.h"

#include "engine/sized.h"
#include "runtime/allocator.h"

/* Tickets that others give back ring no doorbell of ours. */
#define BUSY_RETRY_NS (5 * NS_PER_MS)

#define FOR_EACH_PORT(port, pending_requests)           \
    for (__auto_type(port) = (pending_requests)->ports; \
         (port) < (pending_requests)->ports + (pending_requests)->port_count; (port)++)

static const struct error engine_closed = {TROUPE_STOPPED, .message = "the engine has been closed"};

/* Unless it has a result, its error is set by now. */
static void ask_settle(struct ask *ask)
{
    result_builder_close(&ask->result_builder);
    if (ask->copy)
        request_free(ask->copy);
    ask->copy = NULL;
    ask->port = NULL;
}

void ask_free(const struct pending_requests *pending_requests, struct ask *ask)
{
    ask_settle(ask);
    troupe_result_release(ask->result);
    item_free(ask->note);
    allocator_free(pending_requests->allocator, ask);
}

/* False if it must wait. Otherwise it is in the engine, or has its error. */
static bool ask_send(struct pending_requests *pending_requests, struct ask *ask,
                     troupe_request asked)
{
    if (pending_requests->in_engines == pending_requests->limit)
        return false;
    asked.user_data = ask;
    struct error refusal;
    if (queue_submit(ask->port->queue, &asked, &ask->id, &refusal)) {
        pending_requests->in_engines++;
        return true;
    }
    if (refusal.status == TROUPE_BUSY)
        return false;
    ask->error = refusal;
    ask_settle(ask);
    return true;
}

/* False if memory ran out. */
static bool ask_begin(struct pending_requests *pending_requests, struct ask *ask,
                      const troupe_request *given)
{
    struct port *port = ask->port;
    const struct vocabulary *vocabulary = port->queue ? &port->engine->config.vocabulary : NULL;
    troupe_request asked;
    if (!vocabulary)
        ask->error = engine_closed;
    if (!vocabulary || !sized_read_request(&asked, given, &ask->error) ||
        !request_check(&asked, vocabulary, &ask->error)) {
        ask_settle(ask);
        return true;
    }
    if (!result_builder_open(&ask->result_builder, pending_requests->allocator, &asked,
                             &ask->error))
        return false;
    if (!port->waiting && ask_send(pending_requests, ask, asked))
        return true;
    ask->copy = request_new(&asked, vocabulary, pending_requests->allocator);
    if (!ask->copy)
        return false;
    *(port->waiting ? port->waiting_end : &port->waiting) = ask;
    port->waiting_end = &ask->next_waiting;
    return true;
}

static struct port *port_find(struct pending_requests *pending_requests,
                              const troupe_engine *engine)
{
    FOR_EACH_PORT (port, pending_requests) {
        if (port->engine == engine)
            return port;
    }
    return NULL;
}

bool pending_requests_submit(struct pending_requests *pending_requests, troupe_engine *engine,
                             const troupe_request *request, troupe_item note, struct error *error)
{
    struct port *port = port_find(pending_requests, engine);
    if (!port)
        return error_invalid(error, "engines", "it submitted to an engine that is not in its list");
    struct ask *ask = allocator_new(pending_requests->allocator, 1, sizeof *ask);
    if (!ask)
        return error_no_memory(error);
    ask->port = port;
    ask->note = item_new(pending_requests->allocator, note, error);
    if (!ask->note || !(ask_begin(pending_requests, ask, request) || error_no_memory(error))) {
        ask_free(pending_requests, ask);
        return false;
    }
    ask->earlier = pending_requests->last;
    *(pending_requests->last ? &pending_requests->last->later : &pending_requests->first) = ask;
    pending_requests->last = ask;
    pending_requests->count++;
    return true;
}

static void event_handle(struct pending_requests *pending_requests, const troupe_event *event)
{
    struct ask *ask = event->user_data;
    bool is_well = ask->error.status == TROUPE_OK;
    if (is_well && !result_builder_add(&ask->result_builder, event, &ask->error)) {
        is_well = false;
        engine_cancel(ask->port->engine, ask->id);
    }
    if (event->kind != TROUPE_EVENT_FINISHED)
        return;
    if (is_well)
        ask->result = result_builder_finish(&ask->result_builder, &ask->error);
    ask_settle(ask);
    ask->id = 0;
    pending_requests->in_engines--;
}

static void port_read(struct pending_requests *pending_requests, struct port *port)
{
    troupe_event *event;
    while (port->queue->in_flight > 0 && troupe_next(port->queue, 0, &event) == TROUPE_OK) {
        event_handle(pending_requests, event);
        troupe_event_release(event);
    }
}

static void port_close(struct pending_requests *pending_requests, struct port *port)
{
    queue_close_for_stage(port->queue);
    port->queue = NULL;
    port->waiting = NULL;
    for (struct ask *ask = pending_requests->first; ask; ask = ask->later) {
        if (ask->port != port)
            continue;
        pending_requests->in_engines -= ask->id != 0;
        ask->error = engine_closed;
        ask_settle(ask);
    }
}

uint64_t pending_requests_work(struct pending_requests *pending_requests, uint64_t now_ns)
{
    FOR_EACH_PORT (port, pending_requests) {
        if (port->queue)
            port_read(pending_requests, port);
        if (port->queue && port->engine->closing)
            port_close(pending_requests, port);
    }
    bool is_refused = false;
    FOR_EACH_PORT (port, pending_requests) {
        while (port->waiting &&
               ask_send(pending_requests, port->waiting, port->waiting->copy->params))
            port->waiting = port->waiting->next_waiting;
        is_refused |= port->waiting && pending_requests->in_engines < pending_requests->limit;
    }
    return is_refused ? now_ns + BUSY_RETRY_NS : ACTOR_IDLE;
}

struct ask *pending_requests_take(struct pending_requests *pending_requests)
{
    struct ask *ask = pending_requests->first;
    while (pending_requests->any_order && ask && ask->port)
        ask = ask->later;
    if (!ask || ask->port)
        return NULL;
    *(ask->earlier ? &ask->earlier->later : &pending_requests->first) = ask->later;
    *(ask->later ? &ask->later->earlier : &pending_requests->last) = ask->earlier;
    pending_requests->count--;
    return ask;
}

size_t pending_requests_interests(const struct pending_requests *pending_requests,
                                  struct pollfd *descriptors)
{
    size_t count = 0;
    /* Not an idle queue's, which is always readable once its engine has stopped. */
    FOR_EACH_PORT (port, pending_requests) {
        if (port->queue && port->queue->in_flight > 0)
            descriptors[count++] = (struct pollfd){port->queue->inbox.fd, POLLIN, 0};
    }
    return count;
}

bool pending_requests_open(struct pending_requests *pending_requests,
                           const troupe_stage_options *options, const troupe_allocator *allocator,
                           struct stage_hooks stage_hooks, struct error *error)
{
    pending_requests->allocator = allocator;
    pending_requests->limit = options->max_requests;
    pending_requests->any_order = options->any_order;
    for (size_t i = 0; i < options->engine_count; i++) {
        troupe_engine *engine = options->engines[i];
        if (port_find(pending_requests, engine))
            continue;
        troupe_queue *queue =
            queue_open_for_stage(engine, pending_requests->limit, stage_hooks, error);
        if (!queue)
            return false;
        pending_requests->ports[pending_requests->port_count++] =
            (struct port){engine, .queue = queue};
    }
    return true;
}

void pending_requests_close(struct pending_requests *pending_requests)
{
    FOR_EACH_PORT (port, pending_requests) {
        if (port->queue)
            port_close(pending_requests, port);
    }
    for (struct ask *ask = pending_requests_take(pending_requests); ask;
         ask = pending_requests_take(pending_requests))
        ask_free(pending_requests, ask);
}
