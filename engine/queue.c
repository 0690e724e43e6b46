/* Submits requests to the actors, and hands their events to the host. */
#include "engine/queue.h"

#include <sodium.h>
#include <string.h>

#include "engine/sized.h"
#include "kernels/draw.h"
#include "runtime/host_buffer.h"

static bool is_usable(const troupe_queue *queue)
{
    return queue && fork_guard_passes(queue->engine->fork_guard);
}

troupe_queue *queue_open(troupe_engine *engine, uint32_t requests, struct error *error)
{
    if (!fork_guard_check(engine->fork_guard, error))
        return NULL;
    struct arena arena = {.allocator = &engine->allocator};
    troupe_queue *queue = arena_new(&arena, 1, sizeof *queue);
    if (!(queue ? inbox_open(&queue->inbox, &arena, requests, error) : error_no_memory(error))) {
        arena_free(&arena);
        return NULL;
    }
    queue->engine = engine;
    queue->limit = UINT32_MAX;
    queue->arena = arena;

    pthread_mutex_lock(&engine->queues_lock);
    queue->next = engine->queues;
    queue->link = &engine->queues;
    if (queue->next)
        queue->next->link = &queue->next;
    engine->queues = queue;
    pthread_mutex_unlock(&engine->queues_lock);
    queue_seal_if_drained(queue);
    return queue;
}

troupe_status troupe_queue_open(troupe_engine *engine, troupe_queue **queue, troupe_error **error)
{
    if (queue)
        *queue = NULL;
    if (!engine || !queue)
        return outcome_report_null("engine or queue", error);
    struct error cause;
    *queue = queue_open(engine, engine->config.limits.max_queue, &cause);
    return outcome_report(*queue != NULL, &cause, &engine->allocator, error);
}

void troupe_queue_limit(troupe_queue *queue, uint32_t requests)
{
    if (is_usable(queue))
        queue->limit = requests;
}

void troupe_queue_close(troupe_queue *queue)
{
    if (!is_usable(queue))
        return;
    troupe_engine *engine = queue->engine;
    if (queue->in_flight > 0)
        engine_cancel_requests(engine, queue);
    for (troupe_event *event; queue->in_flight > 0; troupe_event_release(event))
        troupe_next(queue, -1, &event);

    pthread_mutex_lock(&engine->queues_lock);
    *queue->link = queue->next;
    if (queue->next)
        queue->next->link = queue->link;
    pthread_mutex_unlock(&engine->queues_lock);
    inbox_close(&queue->inbox);
    arena_free(&queue->arena);
}

troupe_queue *queue_open_for_stage(troupe_engine *engine, uint32_t requests,
                                   struct stage_hooks stage_hooks, struct error *error)
{
    troupe_queue *queue = queue_open(engine, requests, error);
    if (queue) {
        queue->stage_hooks = stage_hooks;
        engine->stage_queues++;
    }
    return queue;
}

void queue_close_for_stage(troupe_queue *queue)
{
    troupe_engine *engine = queue->engine;
    troupe_queue_close(queue);
    /* This comes last, since the engine may then be freed at once. */
    engine->stage_queues--;
}

void queue_seal_if_drained(troupe_queue *queue)
{
    /* A submit raises `in_flight` before it reads `stopped`, and this reads them in the other
     * order. So a sealed queue never accepts a request. */
    if (queue->engine->stopped && queue->in_flight == 0)
        inbox_seal(&queue->inbox);
}

static void in_flight_decrement(troupe_queue *queue)
{
    queue->in_flight--;
    queue_seal_if_drained(queue);
}

/* Keyed, so that nobody can choose a name that collides with another's. */
static uint64_t name_hash(const troupe_engine *engine, const char *name)
{
    const uint64_t key[crypto_shorthash_KEYBYTES / sizeof(uint64_t)] = {engine->seed};
    uint64_t hash;
    crypto_shorthash((unsigned char *)&hash, (const unsigned char *)name, strlen(name),
                     (const unsigned char *)key);
    return hash;
}

void list_identify(troupe_list *list, troupe_engine *engine)
{
    list->engine = engine;
    list->owner = (struct owner){name_hash(engine, list->params.tenant), ++engine->flows};
    list->salt = prefix_from_salt(list->owner.tenant, name_hash(engine, list->params.cache_salt));
    list->opened_ns = engine->now_ns(engine->clock_context);
}

static void request_identify(struct request *request, troupe_queue *queue, troupe_id id)
{
    const troupe_engine *engine = queue->engine;
    request->id = id;
    request->inbox = &queue->inbox;
    request->arrival_ns = engine->now_ns(engine->clock_context);
    if (!request->params.has_seed)
        request->params.seed = draw_bits(engine->seed, id);
    /* With the cache off, a salt of its own still lets a request's choices share their prompt. */
    request->salt = engine->config.limits.prefix_cache ? request->list->salt
                                                       : (struct prefix){.high = 1, .low = id};
}

/* Without a list, the request gets one of its own. NULL if memory ran out. */
static struct request *request_copy(troupe_engine *engine, troupe_list *list,
                                    const troupe_request *params)
{
    if (list)
        return request_new_in_list(list, params, &engine->allocator);
    struct request *request = request_new(params, &engine->config.vocabulary, &engine->allocator);
    if (request)
        list_identify(request->list, engine);
    return request;
}

static bool request_send(troupe_queue *queue, troupe_list *list, const troupe_request *params,
                         troupe_id *id, struct error *error)
{
    troupe_engine *engine = queue->engine;
    troupe_id new_id = request_ids_take(&engine->request_ids, queue);
    if (!new_id)
        return error_set(error, TROUPE_BUSY,
                         "%u requests are already in flight. Try again when one has finished, or "
                         "raise --max-queue.",
                         engine->request_ids.count);
    struct request *request = request_copy(engine, list, params);
    if (!request) {
        request_ids_release(&engine->request_ids, new_id);
        return error_no_memory(error);
    }
    request_identify(request, queue, new_id);
    /* Before the send, since another thread may read its first event at once. */
    if (id)
        *id = new_id;
    channel_send(&engine->wiring.channels[HOST_TO_TOKENIZER],
                 (struct message){MESSAGE_SUBMIT, .id = new_id, .submit = {request}});
    return true;
}

bool queue_submit_checked(troupe_queue *queue, troupe_list *list, const troupe_request *params,
                          troupe_id *id, struct error *error)
{
    troupe_engine *engine = queue->engine;
    bool has_room = queue->in_flight++ < queue->limit ||
                    error_set(error, TROUPE_BUSY,
                              "this queue has as many requests in flight as its limit allows. Read "
                              "its events, and try again.");
    engine->submitted++;
    if (engine_check_health(engine, error) && has_room &&
        request_send(queue, list, params, id, error))
        return true;
    engine->submitted--;
    in_flight_decrement(queue);
    return false;
}

bool queue_submit(troupe_queue *queue, const troupe_request *params, troupe_id *id,
                  struct error *error)
{
    return request_check(params, &queue->engine->config.vocabulary, error) &&
           queue_submit_checked(queue, NULL, params, id, error);
}

troupe_status troupe_submit(troupe_queue *queue, const troupe_request *request, troupe_id *id,
                            troupe_error **error)
{
    if (id)
        *id = 0;
    if (!queue)
        return outcome_report_null("queue", error);
    struct error cause;
    troupe_request params;
    bool accepted = fork_guard_check(queue->engine->fork_guard, &cause) &&
                    sized_read_request(&params, request, &cause) &&
                    queue_submit(queue, &params, id, &cause);
    return outcome_report(accepted, &cause, &queue->engine->allocator, error);
}

troupe_status troupe_next(troupe_queue *queue, int64_t timeout_ms, troupe_event **event)
{
    if (event)
        *event = NULL;
    if (!queue || !event)
        return TROUPE_INVALID;
    if (!is_usable(queue))
        return TROUPE_FORKED;
    struct pointer entry;
    troupe_status status = inbox_take(&queue->inbox, timeout_ms, &entry);
    if (status != TROUPE_OK)
        return status;
    *event = entry.value;

    troupe_engine *engine = queue->engine;
    troupe_id id = (*event)->id;
    if ((*event)->kind == TROUPE_EVENT_FINISHED) {
        request_ids_release(&engine->request_ids, id);
        in_flight_decrement(queue);
    } else {
        channel_send(&engine->wiring.channels[HOST_TO_DETOKENIZER],
                     (struct message){MESSAGE_READ, .id = id});
    }
    return TROUPE_OK;
}

int troupe_queue_fd(const troupe_queue *queue)
{
    return is_usable(queue) ? queue->inbox.fd : -1;
}

void troupe_cancel(troupe_engine *engine, troupe_id id)
{
    if (engine && fork_guard_passes(engine->fork_guard))
        engine_cancel(engine, id);
}
