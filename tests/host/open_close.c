/* Scenarios of engines that open and close: side by side, over and over, and at bad moments. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/host/host.h"
#include "tests/host/resources.h"

enum {
    SMALL_STACK_BYTES = 256 << 10, /* what the manual asks of a host's thread */
    WORK = 6,                      /* requests: more than a batch */
};

struct instance {
    struct counters counters;
    troupe_options options;
    troupe_engine *engine;
    uint64_t digest;
    pthread_barrier_t *barrier;
};

static pthread_t thread_begin(void *(*run)(void *), struct instance *instance)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES);
    REQUIRE(pthread_create(&thread, &attributes, run, instance) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void *instance_open(void *argument)
{
    struct instance *instance = argument;
    instance->engine = engine_open(&instance->options);
    return NULL;
}

static void *instance_close(void *argument)
{
    struct instance *instance = argument;
    REQUIRE(instance->counters.blocks > 0);
    REQUIRE(troupe_close(instance->engine) == TROUPE_OK);
    REQUIRE(instance->counters.blocks == 0);
    return NULL;
}

static void *instance_share(void *argument)
{
    struct instance *instance = argument;
    pthread_barrier_wait(instance->barrier);
    instance_open(instance);
    pthread_barrier_wait(instance->barrier);
    REQUIRE(answer_digest(instance->engine, medium_request()) == instance->digest);
    return NULL;
}

void two_engines(const struct scenario *scenario)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    struct instance instances[2] = {{.barrier = &barrier}, {.barrier = &barrier}};
    for (struct instance *instance = instances; instance < instances + 2; instance++) {
        const char *model = instance == instances ? scenario->model : scenario->other_model;
        instance->options = counters_options(&instance->counters, model, scenario->devices);
        instance_open(instance);
        instance->digest = answer_digest(instance->engine, medium_request());
        instance_close(instance);
    }
    REQUIRE(instances[0].digest != instances[1].digest);

    pthread_t threads[] = {thread_begin(instance_share, instances),
                           thread_begin(instance_share, instances + 1)};
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    REQUIRE(strcmp(troupe_engine_info(instances[0].engine)->architecture,
                   troupe_engine_info(instances[1].engine)->architecture) != 0);

    troupe_queue *queue = work_start(instances[1].engine, medium_request(), 1, NULL);
    instance_close(instances);
    REQUIRE(stream_digest(queue) == instances[1].digest);
    instance_close(instances + 1);
}

/* A thread that has been joined may be listed for a moment longer. */
static struct resources resources_settled(const struct scenario *scenario, struct resources first)
{
    struct resources resources = resources_count(scenario->on_gpu);
    for (int i = 0; i < 5000 && resources.counts[RESOURCE_THREADS] > first.counts[RESOURCE_THREADS];
         i++) {
        pause_ms(1);
        resources = resources_count(scenario->on_gpu);
    }
    return resources;
}

/* Each engine is opened by one thread, used by a second and closed by a third. */
static void instance_cycle(struct instance *instance, int round)
{
    pthread_join(thread_begin(instance_open, instance), NULL);
    uint64_t digest = answer_digest(instance->engine, short_request());
    REQUIRE(round == 0 || digest == instance->digest);
    instance->digest = digest;
    if (round % 2)
        work_start(instance->engine, medium_request(), WORK, NULL);
    pthread_join(thread_begin(instance_close, instance), NULL);
}

/* The C library and the driver keep caches, so bytes are judged by their trend: the least in the
 * last rounds against the most in the first. */
void many_opens(const struct scenario *scenario)
{
    int rounds = (int)strtol(scenario->argument, NULL, 10);
    int span = rounds / 5;
    REQUIRE(span > 0);
    struct instance instance;
    instance.options = counters_options(&instance.counters, scenario->model, scenario->devices);
    instance.options.trace_path = "/dev/null";
    instance.options.swap_bytes = 1 << 18;
    resources_count(scenario->on_gpu);
    if (scenario->on_gpu) /* the driver keeps the threads and descriptors that it starts */
        instance_cycle(&instance, 0);
    struct resources first = resources_count(scenario->on_gpu);
    struct resources early = {0};
    struct resources late;
    memset(&late, 0xFF, sizeof late);
    for (int round = 0; round < rounds; round++) {
        instance_cycle(&instance, round);
        struct resources resources = resources_settled(scenario, first);
        resources_require_within(resources, first, RESOURCE_HEAP_BYTES);
        for (enum resource i = 0; i < RESOURCE_KINDS; i++) {
            if (round < span && resources.counts[i] > early.counts[i])
                early.counts[i] = resources.counts[i];
            if (round >= rounds - span && resources.counts[i] < late.counts[i])
                late.counts[i] = resources.counts[i];
        }
    }
    resources_require_within(late, early, RESOURCE_KINDS);
}

static void cancellations_read(troupe_queue *queue, const troupe_id *ids)
{
    int endings[WORK] = {0};
    for (troupe_event *event; troupe_next(queue, -1, &event) == TROUPE_OK;) {
        for (int i = 0; i < WORK; i++)
            endings[i] +=
                event->id == ids[i] && event->error && event->error->status == TROUPE_CANCELLED;
        troupe_event_release(event);
    }
    for (int i = 0; i < WORK; i++)
        REQUIRE(endings[i] == 1);
}

static void *instance_generate(void *argument)
{
    struct instance *instance = argument;
    troupe_request request = long_request();
    troupe_result *result;
    REQUIRE(troupe_generate(instance->engine, &request, &result, NULL) == TROUPE_CANCELLED);
    return NULL;
}

void work_in_flight(const struct scenario *scenario)
{
    struct instance instance;
    instance.options = counters_options(&instance.counters, scenario->model, scenario->devices);
    instance_open(&instance);
    uint64_t digest = answer_digest(instance.engine, short_request());
    troupe_id ids[WORK];
    troupe_queue *queue = work_start(instance.engine, long_request(), WORK, ids);
    for (int i = 0; i < WORK; i++)
        troupe_cancel(instance.engine, ids[i]);
    while (troupe_stat(instance.engine, "requests_finished") < 1 + WORK)
        pause_ms(1);
    troupe_queue_close(work_start(instance.engine, long_request(), WORK, NULL));
    REQUIRE(answer_digest(instance.engine, short_request()) == digest);

    uint64_t prompt_tokens = troupe_stat(instance.engine, "prompt_tokens");
    pthread_t waiter = thread_begin(instance_generate, &instance);
    while (troupe_stat(instance.engine, "prompt_tokens") == prompt_tokens)
        pause_ms(1);
    troupe_stop(instance.engine, 0);
    pthread_join(waiter, NULL);
    cancellations_read(queue, ids);
    REQUIRE(troupe_stat(instance.engine, "kv_blocks_held") == 0);
    instance_close(&instance);

    instance_open(&instance);
    troupe_event *kept;
    REQUIRE(troupe_next(work_start(instance.engine, long_request(), WORK, NULL), -1, &kept) ==
            TROUPE_OK);
    REQUIRE(troupe_stat(instance.engine, "requests_finished") < WORK);
    REQUIRE(troupe_close(instance.engine) == TROUPE_OK);
    REQUIRE(instance.counters.blocks == 1 && kept->prompt_token_count == strlen("Once"));
    troupe_event_release(kept);
    REQUIRE(instance.counters.blocks == 0);
}

/* The engine runs on through this, after the exit handlers of the libraries that it loaded. */
static void exit_dawdle(void)
{
    pause_ms(50);
}

void exit_without_close(const struct scenario *scenario)
{
    static struct instance instance;
    atexit(exit_dawdle);
    instance.options = counters_options(&instance.counters, scenario->model, scenario->devices);
    instance_open(&instance);
    work_start(instance.engine, long_request(), WORK, NULL);
}

/* The fake GPU is stuck until stdin ends. */
void stuck_device(const struct scenario *scenario)
{
    static struct instance instance;
    int gate[2];
    REQUIRE(pipe(gate) == 0 && dup2(gate[0], STDIN_FILENO) == STDIN_FILENO);
    instance.options = counters_options(&instance.counters, scenario->model, scenario->devices);
    instance.options.step_timeout_s = 0.1;
    instance.options.trace_path = "/dev/null";
    instance_open(&instance);
    troupe_request request = short_request();
    troupe_result *result;
    REQUIRE(troupe_generate(instance.engine, &request, &result, NULL) == TROUPE_DEVICE);
    size_t errors = instance.counters.lines[TROUPE_LOG_ERROR];
    REQUIRE(troupe_close(instance.engine) == TROUPE_DEVICE);
    REQUIRE(instance.counters.lines[TROUPE_LOG_ERROR] == errors + 1);

    size_t calls = instance.counters.calls;
    close(gate[1]);
    struct instance next;
    next.options = counters_options(&next.counters, scenario->model, "cpu");
    instance_open(&next);
    answer_digest(next.engine, medium_request());
    instance_close(&next);
    REQUIRE(instance.counters.calls == calls);
}
