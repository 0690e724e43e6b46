/* Scenarios of a host that forks while an engine is open. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/host/host.h"

enum {
    FORKS = 3,
    CHILD_PATIENCE_S = 60,
};

struct heirlooms {
    struct counters counters;
    troupe_engine *engine;
    troupe_queue *queue;
    troupe_tokenizer *tokenizer;
    troupe_id id;
};

static void refusal_check(troupe_status status, troupe_error **error)
{
    REQUIRE(status == TROUPE_FORKED && (*error)->status == status);
    REQUIRE(strstr((*error)->message, "Open it after the fork"));
    troupe_error_release(*error);
}

static void every_call_make(struct heirlooms *h)
{
    size_t calls = h->counters.calls;
    troupe_request request = short_request();
    troupe_ceilings ceilings = {.size = sizeof ceilings};
    troupe_error *error;
    troupe_queue *queue;
    troupe_result *result;
    troupe_prompt *prompt;
    troupe_event *event;
    troupe_id id;
    refusal_check(troupe_health(h->engine, &error), &error);
    refusal_check(troupe_queue_open(h->engine, &queue, &error), &error);
    refusal_check(troupe_submit(h->queue, &request, &id, &error), &error);
    refusal_check(troupe_generate(h->engine, &request, &result, &error), &error);
    refusal_check(troupe_ceilings_measure(h->engine, &ceilings, &error), &error);
    refusal_check(troupe_tokenize(h->tokenizer, &request, &prompt, &error), &error);
    refusal_check(troupe_tokenize(troupe_engine_tokenizer(h->engine), &request, &prompt, &error),
                  &error);
    REQUIRE(troupe_next(h->queue, -1, &event) == TROUPE_FORKED);
    REQUIRE(!queue && !id && !result && !prompt && !event && troupe_queue_fd(h->queue) == -1);
    troupe_queue_limit(h->queue, 0);
    troupe_cancel(h->engine, h->id);
    troupe_stop(h->engine, -1);
    troupe_queue_close(h->queue);
    troupe_tokenizer_close(h->tokenizer);
    REQUIRE(troupe_close(h->engine) == TROUPE_FORKED);
    /* Another thread may have held the allocator's lock at the fork. */
    REQUIRE(h->counters.calls == calls);
}

/* A child may open an engine of its own, but CUDA does not survive a fork. */
static void new_engine_try(const struct scenario *scenario, uint64_t digest)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_engine *engine;
    troupe_error *error;
    troupe_status status = troupe_open(&options, &engine, &error);
    if (scenario->on_gpu && status == TROUPE_DEVICE && strstr(error->message, "Fork first"))
        return;
    error_forbid(error);
    REQUIRE(!scenario->on_gpu && answer_digest(engine, short_request()) == digest);
    REQUIRE(troupe_close(engine) == TROUPE_OK);
}

static void child_await(pid_t child)
{
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
    REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

void fork_in_mid_stream(const struct scenario *scenario)
{
    struct heirlooms h;
    troupe_options options = counters_options(&h.counters, scenario->model, scenario->devices);
    h.engine = engine_open(&options);
    REQUIRE(troupe_tokenizer_open(&options, &h.tokenizer, NULL) == TROUPE_OK);
    uint64_t short_digest = answer_digest(h.engine, short_request());
    uint64_t medium_digest = answer_digest(h.engine, medium_request());

    /* The engine is idle, so no lock is held that a sanitizer's allocator would need. */
    pause_ms(20);
    pid_t opener = fork();
    if (opener == 0) {
        alarm(CHILD_PATIENCE_S);
        new_engine_try(scenario, short_digest);
        _exit(0);
    }
    child_await(opener);

    h.queue = work_start(h.engine, medium_request(), 1, &h.id);
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(CHILD_PATIENCE_S);
            every_call_make(&h);
            _exit(0);
        }
        child_await(child);
    }
    REQUIRE(stream_digest(h.queue) == medium_digest);
    REQUIRE(answer_digest(h.engine, short_request()) == short_digest);
    REQUIRE(troupe_stat(h.engine, "group_restarts") == 0);
    troupe_tokenizer_close(h.tokenizer);
    REQUIRE(troupe_close(h.engine) == TROUPE_OK && h.counters.blocks == 0);
}

static void *worker_run(void *options)
{
    troupe_error *error;
    troupe_worker_run(options, &error);
    error_forbid(error);
    return NULL;
}

/* The argument is a free address. A child that only sleeps holds copies of all the sockets. */
void fork_keeps_no_port(const struct scenario *scenario)
{
    struct counters counters;
    troupe_options options = counters_options(&counters, scenario->model, scenario->devices);
    troupe_options worker_options = options;
    worker_options.leader = options.listen = scenario->argument;
    options.tensor_parallel = 2;
    pthread_t worker;
    REQUIRE(pthread_create(&worker, NULL, worker_run, &worker_options) == 0);
    troupe_engine *engine = engine_open(&options);

    int gate[2];
    REQUIRE(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) {
        close(gate[1]);
        _exit(read(gate[0], &(char){0}, 1) != 0);
    }
    REQUIRE(troupe_close(engine) == TROUPE_OK);
    pthread_join(worker, NULL);

    troupe_report *report;
    REQUIRE(troupe_check(&options, &report, NULL) == TROUPE_OK);
    bool is_free = false;
    for (size_t i = 0; i < report->finding_count; i++)
        is_free |= strstr(report->findings[i]->message, "is free") &&
                   strcmp(report->findings[i]->check, "listen") == 0;
    troupe_report_release(report);
    close(gate[1]);
    child_await(child);
    REQUIRE(is_free);
}
