/* Each move is one call of the public API. */
#include "tests/simulator/clients.h"

#include <stdlib.h>

#include "engine/queue.h"
#include "engine/shutdown.h"
#include "tests/simulator/checks.h"
#include "tests/simulator/scenario.h"

enum {
    MAX_PLANNED = 24,
    MAX_FLOODING = 12,
    QUEUES = 3,
    CALM_MS = CLIENTS_CALM_NS / NS_PER_MS,
};

struct client {
    struct scenario scenario;
    uint32_t queue;
    uint64_t submit_ns; /* CLOCK_NEVER once it has, or has given up */
    uint64_t cancel_ns;
};

struct reader {
    troupe_queue *queue;
    uint64_t stalled_until_ns;
    bool has_seen_stop;
};

struct clients {
    struct world *world;
    /* The planned ones, then the flood: those submit again and again until the planned are done,
     * so a scheduler that can starve a request never finishes. */
    struct client all[MAX_PLANNED + MAX_FLOODING];
    uint32_t planned_count;
    uint32_t count;
    uint32_t planned_left;
    troupe_list *list; /* of which the flood is the items, or NULL */
    struct scenario list_fields;
    struct reader readers[QUEUES];
    bool was_told_busy; /* and no FINISHED has been read since */
    uint64_t shutdown_ns;
};

enum action {
    CLIENT_SUBMIT,
    CLIENT_CANCEL,
    CLIENT_READ,
    CLIENT_SHUT_DOWN,
};

struct intent {
    enum action action;
    uint32_t who;
    uint64_t due_ns;
};

static uint64_t time_pick(struct rng *rng, uint32_t latest_ms)
{
    return rng_between(rng, 0, latest_ms) * NS_PER_MS;
}

static void flood_renew(struct clients *clients, struct client *client)
{
    if (clients->list) {
        scenario_pick_item(&client->scenario, clients->world, &clients->list_fields);
    } else {
        scenario_pick(&client->scenario, clients->world, NULL);
        client->scenario.request.priority = -4;
    }
    client->submit_ns = clients->world->now_ns;
    client->cancel_ns = CLOCK_NEVER;
}

static void list_open(struct clients *clients)
{
    scenario_pick(&clients->list_fields, clients->world, NULL);
    clients->list_fields.request.timeout_ms = 0;
    troupe_request shared = clients->list_fields.request;
    shared.user_data = NULL;
    shared.prompt_tokens = NULL;
    require(clients->world,
            !troupe_list_open(clients->world->engine, &shared, &clients->list, NULL), "no list");
}

struct clients *clients_new(struct world *world)
{
    struct rng *rng = &world->rng;
    struct clients *clients = calloc(1, sizeof *clients);
    clients->world = world;
    for (uint32_t i = 0; i < QUEUES; i++)
        require(world, !troupe_queue_open(world->engine, &clients->readers[i].queue, NULL),
                "no queue");
    clients->shutdown_ns = rng_chance(rng, 20) ? time_pick(rng, CALM_MS) : CLOCK_NEVER;

    clients->planned_count = clients->planned_left = rng_between(rng, 1, MAX_PLANNED);
    uint32_t latest_ms = rng_chance(rng, 50) ? 100 : CALM_MS / 2;
    uint32_t cancel_percent = rng_chance(rng, 50) ? 0 : 30;
    uint32_t lethal = world->can_recover && rng_chance(rng, 15)
                          ? rng_between(rng, 0, clients->planned_count - 1)
                          : UINT32_MAX;
    for (uint32_t i = 0; i < clients->planned_count; i++) {
        struct client *client = &clients->all[i];
        const struct scenario *earlier =
            i ? &clients->all[rng_between(rng, 0, i - 1)].scenario : NULL;
        scenario_pick(&client->scenario, world, earlier);
        if (i == lethal)
            scenario_make_lethal(&client->scenario, world);
        client->queue = rng_between(rng, 0, QUEUES - 1);
        client->submit_ns = time_pick(rng, latest_ms);
        client->cancel_ns = CLOCK_NEVER;
        if (rng_chance(rng, cancel_percent))
            client->cancel_ns =
                client->submit_ns + time_pick(rng, rng_chance(rng, 30) ? 10 : CALM_MS / 2);
    }
    clients->count = clients->planned_count + (rng_chance(rng, 20) ? MAX_FLOODING : 0);
    if (rng_chance(rng, 40))
        list_open(clients);
    for (uint32_t i = clients->planned_count; i < clients->count; i++)
        flood_renew(clients, &clients->all[i]);
    return clients;
}

void clients_free(struct clients *clients)
{
    troupe_list_release(clients->list);
    free(clients);
}

static void intent_offer(struct intent *first, enum action action, uint32_t who, uint64_t due_ns)
{
    if (due_ns < first->due_ns)
        *first = (struct intent){action, who, due_ns};
}

static bool reader_has_event(const struct clients *clients, const struct reader *reader)
{
    bool is_sealed = clients->world->engine->stopped && reader->queue->in_flight == 0;
    return ck_ring_size(&reader->queue->inbox.ring.ck) > 0 || (is_sealed && !reader->has_seen_stop);
}

/* The action that has been due the longest, so that no client starves another. */
static struct intent intent_first(const struct clients *clients)
{
    struct intent first = {CLIENT_SHUT_DOWN, .due_ns = clients->shutdown_ns};
    for (uint32_t i = 0; i < QUEUES; i++) {
        if (reader_has_event(clients, &clients->readers[i]))
            intent_offer(&first, CLIENT_READ, i, clients->readers[i].stalled_until_ns);
    }
    for (uint32_t i = 0; i < clients->count; i++) {
        const struct client *client = &clients->all[i];
        if (client->scenario.id)
            intent_offer(&first, CLIENT_CANCEL, i, client->cancel_ns);
        else if (!clients->was_told_busy)
            intent_offer(&first, CLIENT_SUBMIT, i, client->submit_ns);
    }
    return first;
}

static void client_finish(struct clients *clients, struct client *client)
{
    const troupe_engine *engine = clients->world->engine;
    client->scenario.has_finished = true;
    if (client < clients->all + clients->planned_count)
        clients->planned_left--;
    else if (clients->planned_left > 0 && !engine->stopped && !engine->stats.failure)
        flood_renew(clients, client);
}

static troupe_status scenario_submit(struct clients *clients, struct client *client)
{
    troupe_queue *queue = clients->readers[client->queue].queue;
    struct scenario *scenario = &client->scenario;
    if (!clients->list || client < clients->all + clients->planned_count)
        return troupe_submit(queue, &scenario->request, &scenario->id, NULL);
    clients->world->tally->list_items++;
    troupe_list_item item = {scenario, .prompt_tokens = scenario->prompt,
                             .prompt_token_count = scenario->request.prompt_token_count};
    return troupe_list_submit(queue, clients->list, &item, &scenario->id, NULL);
}

static void client_submit(struct clients *clients, struct client *client)
{
    struct world *world = clients->world;
    troupe_status status = scenario_submit(clients, client);
    if (status == TROUPE_BUSY) {
        uint32_t in_flight = 0;
        for (uint32_t i = 0; i < QUEUES; i++)
            in_flight += clients->readers[i].queue->in_flight;
        require(world, in_flight == world->engine->config.limits.max_queue,
                "busy, with room to spare");
        clients->was_told_busy = true;
        world->tally->busy++;
        return;
    }
    require(world,
            status == TROUPE_OK || (status == TROUPE_STOPPED && world->engine->stopped) ||
                (status == TROUPE_DEVICE && world_may_have_failed(world)) ||
                (status == TROUPE_NO_MEMORY && test_allocator_has_failed(&world->allocator)),
            "submit said \"%s\" for no reason", troupe_status_name(status));
    uint64_t timeout_ms = client->scenario.request.timeout_ms;
    client->scenario.deadline_ns =
        timeout_ms ? world->now_ns + timeout_ms * NS_PER_MS : CLOCK_NEVER;
    client->submit_ns = CLOCK_NEVER;
    world->tally->requests++;
    if (status != TROUPE_OK)
        client_finish(clients, client);
}

static void reader_read(struct clients *clients, struct reader *reader)
{
    struct world *world = clients->world;
    troupe_event *event;
    troupe_status status = troupe_next(reader->queue, 0, &event);
    require(world, status != TROUPE_TIMEOUT,
            "stuck: a queue has an event, but its reader is not woken");
    reader->has_seen_stop = status == TROUPE_STOPPED;
    reader->stalled_until_ns = world->now_ns;
    if (world->now_ns < CLIENTS_CALM_NS / 2 && rng_chance(&world->rng, 5))
        reader->stalled_until_ns += time_pick(&world->rng, CALM_MS / 2);
    if (!event)
        return;
    scenario_check(event->user_data, world, event);
    if (event->kind == TROUPE_EVENT_FINISHED) {
        clients->was_told_busy = false;
        client_finish(clients, OWNER_OF(event->user_data, struct client, scenario));
    }
    troupe_event_release(event);
}

uint64_t clients_due_ns(const struct clients *clients)
{
    return intent_first(clients).due_ns;
}

void clients_move(struct clients *clients)
{
    troupe_engine *engine = clients->world->engine;
    struct intent intent = intent_first(clients);
    struct client *client = &clients->all[intent.who];
    switch (intent.action) {
    case CLIENT_SUBMIT:
        client_submit(clients, client);
        break;
    case CLIENT_CANCEL:
        /* Perhaps long after it finished, when another request has its index. */
        client->cancel_ns = CLOCK_NEVER;
        client->scenario.is_cancelled = true;
        troupe_cancel(engine, client->scenario.id);
        break;
    case CLIENT_READ:
        reader_read(clients, &clients->readers[intent.who]);
        break;
    case CLIENT_SHUT_DOWN:
        clients->shutdown_ns = CLOCK_NEVER;
        clients->world->tally->shutdowns++;
        engine_refuse_requests(engine);
        engine_cancel_requests(engine, NULL);
        break;
    }
}

/* The worker cannot be interrupted, so only a request that waits must end at once. */
static void tokenizer_check(const struct world *world, const struct scenario *scenario,
                            uint64_t due_ns)
{
    const struct tokenizer_actor *tokenizer = &world->engine->wiring.tokenizer;
    const struct pending_request *pending =
        &tokenizer->pending[limits_request_index(&tokenizer->config->limits, scenario->id)];
    if (!pending->request || pending->request->id != scenario->id || !pending->flow)
        return;
    require(world, !scenario->is_cancelled || channel_depth(tokenizer->channels.from_host) > 0,
            "ignored: a cancelled request waits to be tokenized");
    require(world, scenario->request.timeout_from_start || due_ns <= scenario->deadline_ns,
            "ignored: the tokenizer would sleep through a deadline");
}

void clients_check_endings(const struct clients *clients, uint64_t scheduler_due_ns,
                           uint64_t tokenizer_due_ns)
{
    const struct scheduler *scheduler = &clients->world->engine->wiring.scheduler;
    bool awaits_kv_manager = false;
    for (uint32_t i = 0; i < scheduler->config->limits.replicas; i++)
        awaits_kv_manager |= scheduler->replicas[i].awaits_kv_manager;
    for (uint32_t i = 0; i < clients->count; i++) {
        const struct scenario *scenario = &clients->all[i].scenario;
        tokenizer_check(clients->world, scenario, tokenizer_due_ns);
        const struct request_state *state =
            scenario->id ? request_table_find(&scheduler->table, scenario->id) : NULL;
        if (!state || (state->live_sequences == 0 && state->masks_in_flight > 0))
            continue;
        require(clients->world,
                !scenario->is_cancelled || channel_depth(scheduler->channels.from_host) > 0,
                "ignored: a request goes on after its cancel was read");
        bool is_timed = !scenario->request.timeout_from_start;
        require(clients->world,
                !is_timed || awaits_kv_manager || scheduler_due_ns <= scenario->deadline_ns,
                "ignored: the scheduler would sleep through a deadline");
    }
}

bool clients_are_done(const struct clients *clients)
{
    for (uint32_t i = 0; i < clients->count; i++) {
        if (!clients->all[i].scenario.has_finished)
            return false;
    }
    return true;
}

bool clients_have_shut_down(const struct clients *clients)
{
    for (uint32_t i = 0; i < QUEUES; i++) {
        if (!clients->readers[i].has_seen_stop)
            return false;
    }
    for (uint32_t i = 0; i < clients->count; i++) {
        const struct scenario *scenario = &clients->all[i].scenario;
        require(clients->world, !scenario->id || scenario->has_finished,
                "a request never finished");
    }
    return true;
}
