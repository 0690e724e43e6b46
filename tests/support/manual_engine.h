/* The production actors with no threads, over a device that finishes each step at once. The caller
 * runs each thread's actors. The device draws a token from its key, and never ends a sequence. */
#pragma once

#include "engine/queue.h"
#include "engine/shutdown.h"
#include "runtime/allocator.h"

enum {
    MANUAL_VOCABULARY = 32000,
};

static inline void instant_launch(struct device *device, const struct plan *plan,
                                  struct plan_result *results)
{
    (void)device;
    for (uint32_t i = 0; i < plan->sample_count; i++)
        results[i].token = (int32_t)(plan->samples[i].draw_key % MANUAL_VOCABULARY);
}

static inline enum device_poll instant_poll(struct device *device, struct error *error)
{
    (void)device;
    (void)error;
    return DEVICE_DONE;
}

/* By default there is one rank, and one cache with no window. NULL on failure. */
static inline troupe_engine *manual_engine_new(struct limits limits)
{
    static const struct device_ops ops = {.launch = instant_launch, .poll = instant_poll};
    static struct device device = {.ops = &ops};
    limits.ranks = MAX(limits.ranks, 1);
    limits.replicas = MAX(limits.replicas, 1);
    troupe_engine *engine =
        engine_new(&allocator_system, limits.ranks, limits.replicas, THREAD_LAYOUT_LOCAL);
    if (!engine)
        return NULL;
    engine->config.timeouts.step_ns = 60 * NS_PER_S;
    engine->config.vocabulary.size = MANUAL_VOCABULARY;
    if (limits.device.caches.count == 0)
        limits.device.caches = (struct cache_set){1, {WINDOW_WHOLE}};
    engine->config.limits = limits;
    struct error error;
    if (engine_connect(engine, &error) && engine_allocate(engine, &error)) {
        for (uint32_t rank = 0; rank < limits_all_ranks(&limits); rank++)
            engine->wiring.executors[rank].device = &device;
        return engine;
    }
    troupe_close(engine);
    return NULL;
}

/* Runs the scheduler, KV manager and coordinator, until they have no more messages for each other.
 */
static inline void manual_engine_schedule(troupe_engine *engine, uint64_t now_ns)
{
    struct actor_thread *thread = wiring_thread(&engine->wiring, ROLE_SCHEDULER);
    for (uint32_t seen = ~doorbell_count(&thread->doorbell);
         seen != doorbell_count(&thread->doorbell);) {
        seen = doorbell_count(&thread->doorbell);
        actor_thread_run_once(thread, now_ns);
    }
}

/* Runs every other actor that a prompt of tokens needs. */
static inline void manual_engine_work(troupe_engine *engine, uint64_t now_ns)
{
    const int roles[] = {ROLE_TOKENIZER, ROLE_TOKENIZE_WORKER, ROLE_EXECUTOR, ROLE_DETOKENIZER};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        while (actor_thread_run_once(wiring_thread(&engine->wiring, roles[i]), now_ns) ==
               ACTOR_AGAIN)
            continue;
    }
}
