/* Real threads against a starved engine: many clients submit, cancel, dawdle and drop their queues
 * at random, and every token must equal the one that its request gets alone.
 *
 *   stress [SECONDS [MODEL [DEVICES]]]      by default, 10 s on a tiny model ("-") on the CPU
 *
 * With several devices it also kills a rank now and then, which must change nothing. */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/draw.h"
#include "runtime/clock.h"
#include "tests/support/tiny_model.h"

enum {
    CLIENTS = 12,
    BURST = 4, /* requests that a client has in flight */
    CASES = 48,
    MOST_CHOICES = 3,
    MOST_PROMPT = 60,
    STUCK_MS = 120 * 1000,
    KILLS = 3,
};

struct test_case {
    int32_t prompt[MOST_PROMPT];
    troupe_request request;
    troupe_result *alone;
};

struct run {
    troupe_engine *engine;
    struct test_case cases[CASES];
    _Atomic troupe_id newest; /* for anyone to cancel */
    _Atomic uint64_t rolls;
    _Atomic uint64_t whole;
    _Atomic uint64_t cut_short;
    _Atomic uint64_t busy;
    _Atomic pid_t ranks[2]; /* the first two, if they are children */
};

struct flight {
    const struct test_case *test_case;
    size_t seen[MOST_CHOICES];
};

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "stress: FAILED: %s\n", complaint);
        abort();
    }
}

static uint32_t roll(struct run *run, uint32_t sides)
{
    /* Relaxed, so that the dice add no ordering for a race to hide behind. */
    return draw_bits(1, atomic_fetch_add_explicit(&run->rolls, 1, memory_order_relaxed)) % sides;
}

static void case_make(struct run *run, struct test_case *test_case)
{
    static const char *const stop = "e";
    static const troupe_logit_bias leaning = {'a', 12}; /* so that drafts are mostly right */
    uint32_t family = roll(run, 3);                     /* prompts of one family start alike */
    uint32_t length = 1 + roll(run, MOST_PROMPT);
    for (uint32_t i = 0; i < length; i++)
        test_case->prompt[i] =
            (int32_t)(i < length / 2 ? draw_bits(family, i) % 256 : roll(run, 256));
    test_case->request = (troupe_request){
        .size = sizeof test_case->request,
        .prompt_tokens = test_case->prompt,
        .prompt_token_count = length,
        .max_tokens = 1 + roll(run, 60),
        .stop = &stop,
        .stop_count = roll(run, 2),
        .logit_biases = &leaning,
        .logit_bias_count = roll(run, 2),
        .has_seed = true,
        .seed = roll(run, 1000),
        .temperature = (float)roll(run, 2),
        .frequency_penalty = (float)roll(run, 2),
        .choices = 1 + roll(run, MOST_CHOICES),
        .prompt_logprobs = roll(run, 8) == 0,
    };
    require(!troupe_generate(run->engine, &test_case->request, &test_case->alone, NULL),
            "a lone request");
}

static void output_check(struct flight *flight, const troupe_output *output)
{
    const troupe_output *alone = flight->test_case->alone->choices[output->choice];
    size_t first = flight->seen[output->choice];
    size_t count = output->token_count;
    flight->seen[output->choice] += count;
    require(first + count <= alone->token_count &&
                memcmp(output->tokens, alone->tokens + first, count * sizeof(int32_t)) == 0 &&
                memcmp(output->logprobs, alone->logprobs + first, count * sizeof(float)) == 0,
            "a request's output differs from its run alone");
}

static void finish_check(struct run *run, const struct flight *flight, const troupe_event *event)
{
    if (event->error) {
        troupe_status status = event->error->status;
        require(status == TROUPE_CANCELLED || status == TROUPE_TIMEOUT, event->error->message);
        run->cut_short++;
        return;
    }
    const troupe_result *alone = flight->test_case->alone;
    for (size_t i = 0; i < alone->choice_count; i++)
        require(flight->seen[i] == alone->choices[i]->token_count, "an answer is incomplete");
    require(event->usage->output_tokens == alone->usage->output_tokens, "usage differs");
    run->whole++;
}

static troupe_status flight_start(struct run *run, troupe_queue *queue, struct flight *flight)
{
    *flight = (struct flight){.test_case = &run->cases[roll(run, CASES)]};
    troupe_request request = flight->test_case->request;
    request.user_data = flight;
    request.priority = roll(run, 10) == 0 ? -1 : 0;
    request.timeout_ms = roll(run, 20) == 0 ? 1 + roll(run, 50) : 0;
    troupe_id id;
    troupe_status status = troupe_submit(queue, &request, &id, NULL);
    require(status == TROUPE_OK || status == TROUPE_BUSY || status == TROUPE_STOPPED, "a submit");
    run->busy += status == TROUPE_BUSY;
    if (status == TROUPE_OK)
        atomic_store_explicit(&run->newest, id, memory_order_relaxed);
    return status;
}

/* Returns false once the engine has stopped. */
static bool burst_run(struct run *run, troupe_queue *queue)
{
    struct flight flights[BURST];
    troupe_status status = TROUPE_OK;
    int in_flight = 0;
    while (in_flight < BURST &&
           (status = flight_start(run, queue, &flights[in_flight])) == TROUPE_OK)
        in_flight++;
    if (in_flight == 0)
        usleep(1000);
    /* Now and then it walks away, and leaves the rest to troupe_queue_close. */
    while (in_flight > 0 && roll(run, 2000) != 0) {
        troupe_event *event;
        require(troupe_next(queue, STUCK_MS, &event) == TROUPE_OK, "stuck: no event came");
        if (event->kind == TROUPE_EVENT_OUTPUT)
            output_check(event->user_data, event->output);
        if (event->kind == TROUPE_EVENT_FINISHED) {
            finish_check(run, event->user_data, event);
            in_flight--;
        }
        if (roll(run, 200) == 0)
            troupe_cancel(run->engine,
                          roll(run, 2) ? event->id
                                       : atomic_load_explicit(&run->newest, memory_order_relaxed));
        if (roll(run, 500) == 0)
            usleep(roll(run, 20000));
        troupe_event_release(event);
    }
    return status != TROUPE_STOPPED;
}

static void *client_run(void *argument)
{
    struct run *run = argument;
    for (bool goes_on = true; goes_on;) {
        troupe_queue *queue;
        require(!troupe_queue_open(run->engine, &queue, NULL), "a queue would not open");
        goes_on = burst_run(run, queue);
        troupe_queue_close(queue);
    }
    return NULL;
}

static void log_handle(void *context, troupe_log_level level, const char *message)
{
    static const char marker[] = "(process ";
    struct run *run = context;
    if (level <= TROUPE_LOG_WARNING)
        fprintf(stderr, "stress: %s\n", message);
    const char *process = strstr(message, marker);
    if (!process || !strstr(message, "has started"))
        return;
    unsigned long rank = strtoul(message + strlen("rank "), NULL, 10);
    if (rank < 2)
        run->ranks[rank] = (pid_t)strtol(process + strlen(marker), NULL, 10);
}

/* Each loss is over before the next, so that any further restart shows as a fault. */
static void ranks_kill(struct run *run, unsigned seconds)
{
    struct timespec pause = clock_timespec(seconds * NS_PER_S / (KILLS + 1));
    for (unsigned kills = 0; kills < KILLS; kills++) {
        nanosleep(&pause, NULL);
        pid_t pid = run->ranks[kills % 2];
        require(pid > 0 && kill(pid, SIGKILL) == 0, "no rank to kill");
        for (int ms = 0; troupe_stat(run->engine, "group_restarts") == kills; ms++) {
            require(ms < STUCK_MS, "stuck: the group did not form again");
            usleep(1000);
        }
    }
    nanosleep(&pause, NULL);
}

static troupe_engine *engine_open(struct run *run, const char *model, const char *devices)
{
    /* The pool holds two of the longest sequences, and swap about one more. */
    troupe_options options = {sizeof options,    model,           devices,
                              .block_size = 4,   .kv_blocks = 60, .max_batch = 16,
                              .step_tokens = 32, .max_queue = 32, .threads = 2};
    options.speculate = 3;
    options.log = log_handle;
    options.callback_context = run;
    troupe_engine *engine;
    troupe_error *error;
    if (troupe_open(&options, &engine, &error) != TROUPE_OK)
        require(false, error->message);
    options.swap_bytes = 100 * troupe_engine_info(engine)->kv_token_bytes;
    options.preempt = "swap";
    troupe_close(engine);
    require(!troupe_open(&options, &engine, NULL), "the engine would not open with swap");
    return engine;
}

int main(int argc, char **argv)
{
    static struct run run;
    struct path tiny = tiny_model_create((struct tiny_model){0});
    const char *model = argc > 2 && strcmp(argv[2], "-") != 0 ? argv[2] : tiny.text;
    run.engine = engine_open(&run, model, argc > 3 ? argv[3] : "cpu");
    bool is_group = troupe_engine_info(run.engine)->ranks > 1;
    for (int i = 0; i < CASES; i++)
        case_make(&run, &run.cases[i]);

    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        require(pthread_create(&clients[i], NULL, client_run, &run) == 0, "no thread");
    unsigned seconds = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 10;
    if (is_group)
        ranks_kill(&run, seconds);
    else
        sleep(seconds);
    folder_remove(&tiny); /* which a restarted rank reads */
    troupe_stop(run.engine, 5);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);

    printf("%" PRIu64 " whole, %" PRIu64 " cut short, %" PRIu64 " busy", run.whole, run.cut_short,
           run.busy);
    for (size_t i = 0; troupe_stat_name(i); i++)
        printf(", %s %" PRIu64, troupe_stat_name(i), troupe_stat(run.engine, troupe_stat_name(i)));
    printf("\n");
    require(troupe_stat(run.engine, "kv_blocks_held") +
                    troupe_stat(run.engine, "swap_blocks_held") ==
                0,
            "blocks are still held");
    require(run.whole > 0 && run.cut_short > 0 && troupe_stat(run.engine, "preemptions") > 0 &&
                troupe_stat(run.engine, "draft_tokens_accepted") > 0,
            "the run was too short to show anything");
    require(troupe_stat(run.engine, "group_restarts") == (is_group ? KILLS : 0),
            "a rank was lost that nobody killed");
    for (int i = 0; i < CASES; i++)
        troupe_result_release(run.cases[i].alone);
    troupe_close(run.engine);
    return 0;
}
