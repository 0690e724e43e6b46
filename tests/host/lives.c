/* Scenes of engines that open and close: side by side, over and over, and at bad moments. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/host/census.h"
#include "tests/host/host.h"

enum {
    SMALL_STACK_BYTES = 256 << 10, /* what the manual asks of a host's thread */
    WORK = 6,                      /* requests: more than a batch */
};

struct life {
    struct ledger ledger;
    troupe_options options;
    troupe_engine *engine;
    uint64_t digest;
    pthread_barrier_t *meeting;
};

static pthread_t thread_begin(void *(*run)(void *), struct life *life)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES);
    REQUIRE(pthread_create(&thread, &attributes, run, life) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void *life_open(void *argument)
{
    struct life *life = argument;
    life->engine = engine_open(&life->options);
    return NULL;
}

static void *life_close(void *argument)
{
    struct life *life = argument;
    REQUIRE(life->ledger.blocks > 0);
    REQUIRE(troupe_close(life->engine) == TROUPE_OK);
    REQUIRE(life->ledger.blocks == 0);
    return NULL;
}

static void *life_share(void *argument)
{
    struct life *life = argument;
    pthread_barrier_wait(life->meeting);
    life_open(life);
    pthread_barrier_wait(life->meeting);
    REQUIRE(answer_digest(life->engine, medium_request()) == life->digest);
    return NULL;
}

void two_engines(const struct scene *scene)
{
    pthread_barrier_t meeting;
    pthread_barrier_init(&meeting, NULL, 2);
    struct life lives[2] = {{.meeting = &meeting}, {.meeting = &meeting}};
    for (struct life *life = lives; life < lives + 2; life++) {
        const char *model = life == lives ? scene->model : scene->other_model;
        life->options = ledger_options(&life->ledger, model, scene->devices);
        life_open(life);
        life->digest = answer_digest(life->engine, medium_request());
        life_close(life);
    }
    REQUIRE(lives[0].digest != lives[1].digest);

    pthread_t threads[] = {thread_begin(life_share, lives), thread_begin(life_share, lives + 1)};
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    REQUIRE(strcmp(troupe_engine_info(lives[0].engine)->architecture,
                   troupe_engine_info(lives[1].engine)->architecture) != 0);

    troupe_queue *queue = work_start(lives[1].engine, medium_request(), 1, NULL);
    life_close(lives);
    REQUIRE(stream_digest(queue) == lives[1].digest);
    life_close(lives + 1);
}

/* A thread that has been joined may be listed for a moment longer. */
static struct census census_settled(const struct scene *scene, struct census first)
{
    struct census census = census_take(scene->on_gpu);
    for (int i = 0; i < 5000 && census.counts[HOLDING_THREADS] > first.counts[HOLDING_THREADS];
         i++) {
        pause_ms(1);
        census = census_take(scene->on_gpu);
    }
    return census;
}

/* Each engine is opened by one thread, used by a second and closed by a third. */
static void life_live(struct life *life, int round)
{
    pthread_join(thread_begin(life_open, life), NULL);
    uint64_t digest = answer_digest(life->engine, short_request());
    REQUIRE(round == 0 || digest == life->digest);
    life->digest = digest;
    if (round % 2)
        work_start(life->engine, medium_request(), WORK, NULL);
    pthread_join(thread_begin(life_close, life), NULL);
}

/* The C library and the driver keep caches, so bytes are judged by their trend: the least in the
 * last rounds against the most in the first. */
void many_lives(const struct scene *scene)
{
    int rounds = (int)strtol(scene->argument, NULL, 10);
    int span = rounds / 5;
    REQUIRE(span > 0);
    struct life life;
    life.options = ledger_options(&life.ledger, scene->model, scene->devices);
    life.options.trace_path = "/dev/null";
    life.options.swap_bytes = 1 << 18;
    census_take(scene->on_gpu);
    if (scene->on_gpu) /* the driver keeps the threads and descriptors that it starts */
        life_live(&life, 0);
    struct census first = census_take(scene->on_gpu);
    struct census early = {0};
    struct census late;
    memset(&late, 0xFF, sizeof late);
    for (int round = 0; round < rounds; round++) {
        life_live(&life, round);
        struct census census = census_settled(scene, first);
        census_require_within(census, first, HOLDING_HEAP_BYTES);
        for (enum holding i = 0; i < HOLDINGS; i++) {
            if (round < span && census.counts[i] > early.counts[i])
                early.counts[i] = census.counts[i];
            if (round >= rounds - span && census.counts[i] < late.counts[i])
                late.counts[i] = census.counts[i];
        }
    }
    census_require_within(late, early, HOLDINGS);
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

static void *life_generate(void *argument)
{
    struct life *life = argument;
    troupe_request request = long_request();
    troupe_result *result;
    REQUIRE(troupe_generate(life->engine, &request, &result, NULL) == TROUPE_CANCELLED);
    return NULL;
}

void work_in_flight(const struct scene *scene)
{
    struct life life;
    life.options = ledger_options(&life.ledger, scene->model, scene->devices);
    life_open(&life);
    uint64_t digest = answer_digest(life.engine, short_request());
    troupe_id ids[WORK];
    troupe_queue *queue = work_start(life.engine, long_request(), WORK, ids);
    for (int i = 0; i < WORK; i++)
        troupe_cancel(life.engine, ids[i]);
    while (troupe_stat(life.engine, "requests_finished") < 1 + WORK)
        pause_ms(1);
    troupe_queue_close(work_start(life.engine, long_request(), WORK, NULL));
    REQUIRE(answer_digest(life.engine, short_request()) == digest);

    uint64_t prompt_tokens = troupe_stat(life.engine, "prompt_tokens");
    pthread_t waiter = thread_begin(life_generate, &life);
    while (troupe_stat(life.engine, "prompt_tokens") == prompt_tokens)
        pause_ms(1);
    troupe_stop(life.engine, 0);
    pthread_join(waiter, NULL);
    cancellations_read(queue, ids);
    REQUIRE(troupe_stat(life.engine, "kv_blocks_held") == 0);
    life_close(&life);

    life_open(&life);
    troupe_event *kept;
    REQUIRE(troupe_next(work_start(life.engine, long_request(), WORK, NULL), -1, &kept) ==
            TROUPE_OK);
    REQUIRE(troupe_stat(life.engine, "requests_finished") < WORK);
    REQUIRE(troupe_close(life.engine) == TROUPE_OK);
    REQUIRE(life.ledger.blocks == 1 && kept->prompt_token_count == strlen("Once"));
    troupe_event_release(kept);
    REQUIRE(life.ledger.blocks == 0);
}

/* The engine runs on through this, after the exit handlers of the libraries that it loaded. */
static void exit_dawdle(void)
{
    pause_ms(50);
}

void exit_without_close(const struct scene *scene)
{
    static struct life life;
    atexit(exit_dawdle);
    life.options = ledger_options(&life.ledger, scene->model, scene->devices);
    life_open(&life);
    work_start(life.engine, long_request(), WORK, NULL);
}

/* The pretend GPU is stuck until stdin ends. */
void stuck_device(const struct scene *scene)
{
    static struct life life;
    int gate[2];
    REQUIRE(pipe(gate) == 0 && dup2(gate[0], STDIN_FILENO) == STDIN_FILENO);
    life.options = ledger_options(&life.ledger, scene->model, scene->devices);
    life.options.step_timeout_s = 0.1;
    life.options.trace_path = "/dev/null";
    life_open(&life);
    troupe_request request = short_request();
    troupe_result *result;
    REQUIRE(troupe_generate(life.engine, &request, &result, NULL) == TROUPE_DEVICE);
    size_t errors = life.ledger.lines[TROUPE_LOG_ERROR];
    REQUIRE(troupe_close(life.engine) == TROUPE_DEVICE);
    REQUIRE(life.ledger.lines[TROUPE_LOG_ERROR] == errors + 1);

    size_t calls = life.ledger.calls;
    close(gate[1]);
    struct life next;
    next.options = ledger_options(&next.ledger, scene->model, "cpu");
    life_open(&next);
    answer_digest(next.engine, medium_request());
    life_close(&next);
    REQUIRE(life.ledger.calls == calls);
}
