/* troupe_stop and troupe_close. */
#include "engine/shutdown.h"

#include "actors/remote/leader/rank_proxy.h"
#include "engine/queue.h"
#include "runtime/allocator.h"
#include "text/codec.h"

enum {
    STOP_POLL_NS = 200 * 1000,
    /* A cancelled sequence keeps its blocks until the steps in flight finish, which never happens
     * on a hung device. */
    STOP_RELEASE_WAIT_MS = 5000,
    CLOSE_MIN_TIMEOUT_MS = 2000,
};

void engine_refuse_requests(troupe_engine *engine)
{
    engine->stopped = true;
    pthread_mutex_lock(&engine->queues_lock);
    for (troupe_queue *queue = engine->queues; queue; queue = queue->next)
        queue_seal_if_drained(queue);
    pthread_mutex_unlock(&engine->queues_lock);
}

static bool is_generating(const troupe_engine *engine)
{
    uint64_t finished = engine->stats.requests_finished;
    return finished < engine->submitted;
}

static bool holds_blocks(const troupe_engine *engine)
{
    return engine->stats.kv_blocks_held + engine->stats.swap_blocks_held > 0;
}

static void wait_while(bool (*condition)(const troupe_engine *), const troupe_engine *engine,
                       int64_t timeout_ms)
{
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    struct timespec pause = clock_timespec(STOP_POLL_NS);
    while (condition(engine) && clock_now_ns() < deadline_ns)
        nanosleep(&pause, NULL);
}

void troupe_stop(troupe_engine *engine, int64_t drain_ms)
{
    if (!engine || !fork_guard_passes(engine->fork_guard))
        return;
    engine_refuse_requests(engine);
    wait_while(is_generating, engine, drain_ms);
    /* Repeatedly, since a submit that was already under way may only now take its id. */
    while (is_generating(engine)) {
        engine_cancel_requests(engine, NULL);
        wait_while(is_generating, engine, 10);
    }
    wait_while(holds_blocks, engine, STOP_RELEASE_WAIT_MS);
}

/* An engine that has failed has already waited the step timeout for its device. */
static struct timeout_clock device_clock(const troupe_engine *engine)
{
    uint64_t step_ns = engine->stats.failure ? 0 : engine->config.timeouts.step_ns;
    return (struct timeout_clock){.real_ns = clock_now_ns(),
                                  .shortest_timeout_ns =
                                      MAX(step_ns, CLOSE_MIN_TIMEOUT_MS * NS_PER_MS)};
}

static void engine_free(troupe_engine *engine, const struct error *why)
{
    rank_close(&engine->rank);
    rank_proxy_close(engine->rank_proxy, why);
    wiring_free(&engine->wiring);
    model_close(engine->model);
    pthread_mutex_destroy(&engine->queues_lock);
    arena_free(&engine->arena);
    troupe_allocator allocator = engine->allocator;
    allocator_free(&allocator, engine);
}

/* A device in this process cannot be killed, and may wake at any time. So if it is stuck, all the
 * memory that a step uses is kept. That is safe because a step neither allocates nor logs. */
troupe_status engine_close(troupe_engine *engine, const struct error *why)
{
    struct wiring *wiring = &engine->wiring;
    engine_cancel_requests(engine, NULL);
    while (engine->queues)
        troupe_queue_close(engine->queues);
    bool has_device = engine->rank.device;
    struct timeout_clock clock = device_clock(engine);
    bool has_stopped =
        !has_device || actor_thread_stop_in_time(wiring_thread(wiring, ROLE_EXECUTOR), &clock);
    wiring_stop(wiring);
    bool has_drained = has_stopped && (!has_device || executor_drain(wiring->executors, &clock));

    struct error error;
    if (has_stopped && !trace_close(engine->trace, &error))
        log_write(&engine->config.log, TROUPE_LOG_WARNING, "%s", error.message);
    codec_free(engine->tokenizer.codec);
    if (has_drained) {
        engine_free(engine, why);
        return TROUPE_OK;
    }
    log_write(&engine->config.log, TROUPE_LOG_ERROR,
              "%s is stuck in a step, and keeps its memory until this process ends. With "
              "--isolate, such a device is restarted",
              engine->info.device);
    return TROUPE_DEVICE;
}

static bool has_stage_queues(const troupe_engine *engine)
{
    return engine->stage_queues > 0;
}

static bool stage_is_calling(troupe_engine *engine)
{
    bool is_calling = false;
    pthread_mutex_lock(&engine->queues_lock);
    for (troupe_queue *queue = engine->queues; queue; queue = queue->next)
        is_calling |= queue->stage_hooks.doorbell &&
                      queue->stage_hooks.is_calling(queue->stage_hooks.context);
    pthread_mutex_unlock(&engine->queues_lock);
    return is_calling;
}

static void stage_queues_await(troupe_engine *engine)
{
    engine->closing = true;
    pthread_mutex_lock(&engine->queues_lock);
    for (troupe_queue *queue = engine->queues; queue; queue = queue->next) {
        if (queue->stage_hooks.doorbell)
            doorbell_ring(queue->stage_hooks.doorbell);
    }
    pthread_mutex_unlock(&engine->queues_lock);
    wait_while(has_stage_queues, engine, -1);
}

troupe_status troupe_close(troupe_engine *engine)
{
    static const struct error done = {TROUPE_OK, .message = "it has closed"};
    if (!engine)
        return TROUPE_OK;
    /* A forked child may have closed the descriptors, and reused their numbers. */
    if (!fork_guard_passes(engine->fork_guard))
        return TROUPE_FORKED;
    if (stage_is_calling(engine)) {
        log_write(&engine->config.log, TROUPE_LOG_ERROR,
                  "a stage called troupe_close on an engine that its pipeline is using, which "
                  "stays open. Close it from a thread that is not the pipeline's");
        return TROUPE_INVALID;
    }
    stage_queues_await(engine);
    const struct error *failure = engine->stats.failure;
    return engine_close(engine, failure ? failure : &done);
}
