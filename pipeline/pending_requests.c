/* An ask waits at its port, goes into the engine, and is answered. It stays in the desk's list, in
 * the order of submission, until it is taken. */
#include "pipeline/pending_requests.h"

#include "engine/sized.h"
#include "runtime/allocator.h"

/* Tickets that others give back ring no doorbell of ours. */
#define BUSY_RETRY_NS (5 * NS_PER_MS)

#define FOR_EACH_PORT(port, desk) \
    for (__auto_type(port) = (desk)->ports; (port) < (desk)->ports + (desk)->port_count; (port)++)

static const struct error engine_closed = {TROUPE_STOPPED, .message = "the engine has been closed"};

/* Unless it has a result, its error is set by now. */
static void ask_settle(struct ask *ask)
{
    gathering_close(&ask->gathering);
    if (ask->copy)
        request_free(ask->copy);
    ask->copy = NULL;
    ask->port = NULL;
}

void ask_free(const struct desk *desk, struct ask *ask)
{
    ask_settle(ask);
    troupe_result_release(ask->result);
    item_free(ask->note);
    allocator_free(desk->allocator, ask);
}

/* False if it must wait. Otherwise it is in the engine, or has its error. */
static bool ask_send(struct desk *desk, struct ask *ask, troupe_request asked)
{
    if (desk->in_engines == desk->limit)
        return false;
    asked.user_data = ask;
    struct error refusal;
    if (queue_submit(ask->port->queue, &asked, &ask->id, &refusal)) {
        desk->in_engines++;
        return true;
    }
    if (refusal.status == TROUPE_BUSY)
        return false;
    ask->error = refusal;
    ask_settle(ask);
    return true;
}

/* False if memory ran out. */
static bool ask_begin(struct desk *desk, struct ask *ask, const troupe_request *given)
{
    struct port *port = ask->port;
    const struct vocabulary *vocabulary = port->queue ? &port->engine->setting.vocabulary : NULL;
    troupe_request asked;
    if (!vocabulary)
        ask->error = engine_closed;
    if (!vocabulary || !sized_read_request(&asked, given, &ask->error) ||
        !request_check(&asked, vocabulary, &ask->error)) {
        ask_settle(ask);
        return true;
    }
    if (!gathering_open(&ask->gathering, desk->allocator, &asked, &ask->error))
        return false;
    if (!port->waiting && ask_send(desk, ask, asked))
        return true;
    ask->copy = request_new(&asked, vocabulary, desk->allocator);
    if (!ask->copy)
        return false;
    *(port->waiting ? port->waiting_end : &port->waiting) = ask;
    port->waiting_end = &ask->next_waiting;
    return true;
}

static struct port *port_find(struct desk *desk, const troupe_engine *engine)
{
    FOR_EACH_PORT (port, desk) {
        if (port->engine == engine)
            return port;
    }
    return NULL;
}

bool desk_submit(struct desk *desk, troupe_engine *engine, const troupe_request *request,
                 troupe_item note, struct error *error)
{
    struct port *port = port_find(desk, engine);
    if (!port)
        return error_invalid(error, "engines", "it submitted to an engine that is not in its list");
    struct ask *ask = allocator_new(desk->allocator, 1, sizeof *ask);
    if (!ask)
        return error_no_memory(error);
    ask->port = port;
    ask->note = item_new(desk->allocator, note, error);
    if (!ask->note || !(ask_begin(desk, ask, request) || error_no_memory(error))) {
        ask_free(desk, ask);
        return false;
    }
    ask->earlier = desk->last;
    *(desk->last ? &desk->last->later : &desk->first) = ask;
    desk->last = ask;
    desk->count++;
    return true;
}

static void event_handle(struct desk *desk, const troupe_event *event)
{
    struct ask *ask = event->user_data;
    bool is_well = ask->error.status == TROUPE_OK;
    if (is_well && !gathering_add(&ask->gathering, event, &ask->error)) {
        is_well = false;
        engine_cancel(ask->port->engine, ask->id);
    }
    if (event->kind != TROUPE_EVENT_FINISHED)
        return;
    if (is_well)
        ask->result = gathering_finish(&ask->gathering, &ask->error);
    ask_settle(ask);
    ask->id = 0;
    desk->in_engines--;
}

static void port_read(struct desk *desk, struct port *port)
{
    troupe_event *event;
    while (port->queue->in_flight > 0 && troupe_next(port->queue, 0, &event) == TROUPE_OK) {
        event_handle(desk, event);
        troupe_event_release(event);
    }
}

static void port_close(struct desk *desk, struct port *port)
{
    queue_give_back(port->queue);
    port->queue = NULL;
    port->waiting = NULL;
    for (struct ask *ask = desk->first; ask; ask = ask->later) {
        if (ask->port != port)
            continue;
        desk->in_engines -= ask->id != 0;
        ask->error = engine_closed;
        ask_settle(ask);
    }
}

uint64_t desk_work(struct desk *desk, uint64_t now_ns)
{
    FOR_EACH_PORT (port, desk) {
        if (port->queue)
            port_read(desk, port);
        if (port->queue && port->engine->closing)
            port_close(desk, port);
    }
    bool is_refused = false;
    FOR_EACH_PORT (port, desk) {
        while (port->waiting && ask_send(desk, port->waiting, port->waiting->copy->asked))
            port->waiting = port->waiting->next_waiting;
        is_refused |= port->waiting && desk->in_engines < desk->limit;
    }
    return is_refused ? now_ns + BUSY_RETRY_NS : ACTOR_IDLE;
}

struct ask *desk_take(struct desk *desk)
{
    struct ask *ask = desk->first;
    while (desk->any_order && ask && ask->port)
        ask = ask->later;
    if (!ask || ask->port)
        return NULL;
    *(ask->earlier ? &ask->earlier->later : &desk->first) = ask->later;
    *(ask->later ? &ask->later->earlier : &desk->last) = ask->earlier;
    desk->count--;
    return ask;
}

size_t desk_interests(const struct desk *desk, struct pollfd *descriptors)
{
    size_t count = 0;
    /* Not an idle queue's, which is always readable once its engine has stopped. */
    FOR_EACH_PORT (port, desk) {
        if (port->queue && port->queue->in_flight > 0)
            descriptors[count++] = (struct pollfd){port->queue->inbox.fd, POLLIN, 0};
    }
    return count;
}

bool desk_open(struct desk *desk, const troupe_stage_options *options,
               const troupe_allocator *allocator, struct borrower borrower, struct error *error)
{
    desk->allocator = allocator;
    desk->limit = options->max_requests;
    desk->any_order = options->any_order;
    for (size_t i = 0; i < options->engine_count; i++) {
        troupe_engine *engine = options->engines[i];
        if (port_find(desk, engine))
            continue;
        troupe_queue *queue = queue_borrow(engine, desk->limit, borrower, error);
        if (!queue)
            return false;
        desk->ports[desk->port_count++] = (struct port){engine, .queue = queue};
    }
    return true;
}

void desk_close(struct desk *desk)
{
    FOR_EACH_PORT (port, desk) {
        if (port->queue)
            port_close(desk, port);
    }
    for (struct ask *ask = desk_take(desk); ask; ask = desk_take(desk))
        ask_free(desk, ask);
}
