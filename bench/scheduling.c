/* What scheduling costs for each step, with 256 sequences running and any number waiting.
 * The production actors take turns on one thread over a device that answers at once, and the clock
 * runs while the scheduler, KV manager and coordinator do. */
#include <stdio.h>

#include "actors/api/engine.h"
#include "bench/samples.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"

enum {
    RUNNING = 256,
    PROMPT_TOKENS = 512,
    MEAN_OUTPUT_TOKENS = 256,
    VOCABULARY = 32000,
    WARM_UP_STEPS = 1000,
    STEPS = 10000,
};

static void instant_launch(struct device *device, const struct plan *plan,
                           struct plan_result *results)
{
    (void)device;
    for (uint32_t i = 0; i < plan->sample_count; i++)
        results[i].token = (int32_t)(plan->samples[i].draw_key % VOCABULARY);
}

static enum device_poll instant_poll(struct device *device, struct error *error)
{
    (void)device;
    (void)error;
    return DEVICE_DONE;
}

static troupe_engine *engine_make(uint32_t requests)
{
    static const struct device_ops ops = {.launch = instant_launch, .poll = instant_poll};
    static struct device device = {.ops = &ops};
    troupe_engine *engine = engine_new(&allocator_system, 1, 1, CASTING_LOCAL);
    engine->wiring.executors[0].device = &device;
    engine->setting.patience.step_ns = NS_PER_S;
    engine->setting.vocabulary.size = VOCABULARY;
    engine->setting.limits = (struct limits){
        {.block_size = 16,
         .max_context = 4096,
         .max_batch = RUNNING,
         .step_tokens = 4096,
         .max_samples = RUNNING + 1},
        .kv_blocks = 1 << 16,
        .max_queue = requests,
        .ranks = 1,
        .prefix_cache = true,
    };
    struct error error;
    if (!engine_connect(engine, &error) || !engine_furnish(engine, &error))
        exit(1);
    return engine;
}

static void request_submit(troupe_queue *queue)
{
    static uint64_t count;
    int32_t prompt[PROMPT_TOKENS];
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = (int32_t)(draw_bits(count, i) % VOCABULARY);
    troupe_request request = {
        sizeof request, .prompt_tokens = prompt, .prompt_token_count = PROMPT_TOKENS,
        .max_tokens = MEAN_OUTPUT_TOKENS / 2 + draw_bits(0, count++) % MEAN_OUTPUT_TOKENS};
    troupe_submit(queue, &request, NULL, NULL);
}

/* Gives every actor a turn, and replaces each request that finishes. Returns the scheduling time.
 */
static uint64_t round_run(troupe_engine *engine, troupe_queue *queue)
{
    struct stage *scheduling = wiring_stage(&engine->wiring, ROLE_SCHEDULER);
    uint64_t start_ns = clock_now_ns();
    for (uint32_t seen = ~doorbell_count(&scheduling->doorbell);
         seen != doorbell_count(&scheduling->doorbell);) {
        seen = doorbell_count(&scheduling->doorbell);
        stage_turn(scheduling, start_ns);
    }
    uint64_t spent_ns = clock_now_ns() - start_ns;

    const int others[] = {ROLE_TOKENIZER, ROLE_EXECUTOR, ROLE_DETOKENIZER};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        while (stage_turn(wiring_stage(&engine->wiring, others[i]), start_ns) == ACTOR_AGAIN)
            continue;
    }
    for (troupe_event *event; troupe_next(queue, 0, &event) == TROUPE_OK;
         troupe_event_release(event)) {
        if (event->kind == TROUPE_EVENT_FINISHED)
            request_submit(queue);
    }
    return spent_ns;
}

static void load_measure(uint32_t waiting)
{
    static uint64_t samples_ns[STEPS];
    troupe_engine *engine = engine_make(RUNNING + waiting);
    troupe_queue *queue;
    troupe_queue_open(engine, &queue, NULL);
    for (uint32_t i = 0; i < RUNNING + waiting; i++)
        request_submit(queue);
    while (engine->stats.steps < WARM_UP_STEPS)
        round_run(engine, queue);

    size_t count = 0;
    uint64_t total_ns = 0;
    uint64_t running = 0;
    uint64_t first_step = engine->stats.steps;
    while (engine->stats.steps < first_step + STEPS) {
        uint64_t before = engine->stats.steps;
        uint64_t spent_ns = 0;
        while (engine->stats.steps == before)
            spent_ns += round_run(engine, queue);
        samples_ns[count++] = spent_ns / (engine->stats.steps - before);
        total_ns += spent_ns;
        running += engine->stats.sequences_running;
    }
    printf("%3.0f running, %5u waiting: mean %5.1f us a step, p50 %5.1f, p99 %5.1f\n",
           (double)running / (double)count, (unsigned)engine->stats.sequences_waiting,
           (double)total_ns / 1000 / (double)(engine->stats.steps - first_step),
           samples_percentile_us(samples_ns, count, 50),
           samples_percentile_us(samples_ns, count, 99));

    engine_refuse_requests(engine);
    engine_cancel_requests(engine, NULL);
    while (queue->in_flight > 0)
        round_run(engine, queue);
    troupe_close(engine);
}

int main(void)
{
    /* Twice each, to show the noise. A few always wait, so that every slot is always in use. */
    for (int i = 0; i < 4; i++)
        load_measure(i % 2 ? 10000 : 16);
    return 0;
}
