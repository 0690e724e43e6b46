/* Makes an engine, reports its health, and cancels its requests. */
#include "engine/engine.h"

#include <sys/random.h>

#include "runtime/allocator.h"

static uint64_t real_now_ns(void *context)
{
    (void)context;
    return clock_now_ns();
}

troupe_engine *engine_new(const troupe_allocator *allocator, uint32_t ranks, uint32_t replicas,
                          enum thread_layout thread_layout)
{
    troupe_engine *engine = allocator_new(allocator, 1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->fork_guard = engine->tokenizer.fork_guard = fork_guard_new();
    engine->allocator = *allocator;
    engine->arena.allocator = &engine->allocator;
    engine->tokenizer.allocator = *allocator;
    engine->config.allocator = &engine->allocator;
    engine->config.stats = &engine->stats;
    engine->config.limits.ranks = ranks;
    engine->config.limits.replicas = replicas;
    engine->now_ns = real_now_ns;
    if (getrandom(&engine->seed, sizeof engine->seed, GRND_NONBLOCK) < 0)
        engine->seed = clock_now_ns();
    if (!wiring_init(&engine->wiring, &engine->arena, &engine->config, thread_layout)) {
        arena_free(&engine->arena);
        allocator_free(allocator, engine);
        return NULL;
    }
    pthread_mutex_init(&engine->queues_lock, NULL);
    return engine;
}

bool engine_connect(troupe_engine *engine, struct error *error)
{
    return (request_ids_init(&engine->request_ids, &engine->arena,
                             engine->config.limits.max_queue) &&
            wiring_connect(&engine->wiring, &engine->arena, engine->trace)) ||
           error_no_memory(error);
}

bool engine_allocate(troupe_engine *engine, struct error *error)
{
    return wiring_allocate(&engine->wiring, &engine->arena) || error_no_memory(error);
}

bool engine_check_health(const troupe_engine *engine, struct error *error)
{
    const struct error *failure = engine->stats.failure;
    if (failure) {
        *error = *failure;
        return error_wrap(error, "the engine has failed and must be opened again");
    }
    return !engine->stopped || error_set(error, TROUPE_STOPPED, "the engine has been stopped");
}

void engine_cancel(troupe_engine *engine, troupe_id id)
{
    if (!request_ids_mark_cancelled(&engine->request_ids, id))
        return;
    struct message cancel = {MESSAGE_CANCEL, .id = id};
    channel_send(&engine->wiring.channels[HOST_TO_SCHEDULER], cancel);
    channel_send(&engine->wiring.channels[HOST_TO_TOKENIZER], cancel);
}

void engine_cancel_requests(troupe_engine *engine, const troupe_queue *only)
{
    for (uint32_t index = 0; index < engine->request_ids.count; index++)
        engine_cancel(engine, request_ids_cancellable(&engine->request_ids, index, only));
}
