/* What scheduling costs for each step, with 256 sequences running and any number waiting.
 * The production actors take turns on one thread over a device that answers at once, and the clock
 * runs while the scheduler, KV manager and coordinator do. */
#include <stdio.h>

#include "bench/samples.h"
#include "kernels/draw.h"
#include "tests/support/manual_engine.h"

enum {
    RUNNING = 256,
    PROMPT_TOKENS = 512,
    MEAN_OUTPUT_TOKENS = 256,
    WARM_UP_STEPS = 1000,
    STEPS = 10000,
};

static troupe_engine *engine_make(uint32_t requests)
{
    troupe_engine *engine = manual_engine_new((struct limits){
        {.block_size = 16,
         .max_context = 4096,
         .max_batch = RUNNING,
         .step_tokens = 4096,
         .max_samples = RUNNING + 1},
        .kv_blocks = 1 << 16,
        .max_queue = requests,
        .prefix_cache = true,
    });
    if (!engine)
        exit(1);
    return engine;
}

static void request_submit(troupe_queue *queue)
{
    static uint64_t count;
    int32_t prompt[PROMPT_TOKENS];
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = (int32_t)(draw_bits(count, i) % MANUAL_VOCABULARY);
    troupe_request request = {
        sizeof request, .prompt_tokens = prompt, .prompt_token_count = PROMPT_TOKENS,
        .max_tokens = MEAN_OUTPUT_TOKENS / 2 + draw_bits(0, count++) % MEAN_OUTPUT_TOKENS};
    troupe_submit(queue, &request, NULL, NULL);
}

/* Runs every actor, and replaces each request that finishes. Returns the scheduling time.
 */
static uint64_t round_run(troupe_engine *engine, troupe_queue *queue)
{
    uint64_t start_ns = clock_now_ns();
    manual_engine_schedule(engine, start_ns);
    uint64_t spent_ns = clock_now_ns() - start_ns;

    manual_engine_work(engine, start_ns);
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

/* bench_scheduling [RUNS] */
int main(int count, char **arguments)
{
    long runs = count > 1 ? strtol(arguments[1], NULL, 10) : 4;
    /* Twice each, to show the noise. A few always wait, so that every slot is always in use. */
    for (long i = 0; i < runs; i++)
        load_measure(i % 2 ? 10000 : 16);
    return 0;
}
