/* Random pipelines under real threads, without Criterion so that it runs under ThreadSanitizer.
 *
 *   pipeline_stress ROUNDS [FIRST_SEED]
 *
 * A seed picks the stages, their connections and capacities, and how the round ends. Two threads
 * send and two read. Unless the round is aborted, each accepted item must reach the output once by
 * every path. No round may hang or leak. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe_pipeline.h>
#include <unistd.h>

#include "tests/support/test_allocator.h"
#include "tests/support/tiny_model.h"

enum {
    STAGES = 5,
    ITEMS = 12, /* items from each sender */
    HANG_S = 120,
};

enum ending {
    END_DRAIN,
    END_EARLY_DRAIN,
    END_ENGINE_CLOSE,
    END_ABORT,
    END_FAILURE,
    ENDINGS
};

struct round {
    unsigned dice;
    enum ending ending;
    troupe_engine *engine;
    troupe_pipeline *pipeline;
    uint64_t paths; /* paths from the first stage to the output */
    _Atomic uint64_t sent;
    _Atomic uint64_t accepted_sum; /* the sum of the accepted items' tags */
    _Atomic uint64_t read_sum;
};

static unsigned roll(struct round *round, unsigned sides)
{
    return (unsigned)rand_r(&round->dice) % sides;
}

static void pass(void *state, troupe_stage *stage, const troupe_item *item)
{
    const struct round *round = state;
    if (round->ending == END_FAILURE && item->tag == ITEMS)
        troupe_stage_fail(stage, TROUPE_CORRUPT, "as planned");
    troupe_stage_send(stage, NULL, item->tag, NULL, 0);
}

static void ask(void *state, troupe_stage *stage, const troupe_item *item)
{
    const struct round *round = state;
    troupe_request request = {.size = sizeof request, .prompt = "a", .max_tokens = 1};
    troupe_stage_submit(stage, round->engine, &request, item->tag, NULL, 0);
}

static void result_pass(void *round, troupe_stage *stage, const troupe_item *note,
                        const troupe_result *result)
{
    (void)result;
    pass(round, stage, note);
}

static void error_pass(void *state, troupe_stage *stage, const troupe_item *note,
                       const troupe_error *error)
{
    const struct round *round = state;
    if (round->ending != END_ENGINE_CLOSE)
        troupe_stage_fail(stage, error->status, error->message);
    pass(state, stage, note);
}

static void *items_send(void *argument)
{
    struct round *round = argument;
    for (int i = 0; i < ITEMS; i++) {
        uint64_t tag = ++round->sent;
        if (troupe_pipeline_send(round->pipeline, NULL, tag, NULL, 0, INT64_MAX, NULL) == TROUPE_OK)
            round->accepted_sum += tag;
    }
    return NULL;
}

static void *items_read(void *argument)
{
    struct round *round = argument;
    for (troupe_item *item; troupe_pipeline_next(round->pipeline, -1, &item) == TROUPE_OK;) {
        round->read_sum += item->tag;
        troupe_item_release(item);
    }
    return NULL;
}

static bool pipeline_open(struct round *round, const troupe_allocator *allocator)
{
    static const char *const names[STAGES + 1] = {"a", "b", "c", "d", "e", "output"};
    troupe_stage_options stages[STAGES];
    char to[STAGES][32];
    uint64_t paths[STAGES + 1] = {[STAGES] = 1};
    for (int i = STAGES - 1; i >= 0; i--) {
        int size = 0;
        for (int k = i + 1; k <= STAGES; k++) {
            if (roll(round, 2) || (k == STAGES && size == 0)) {
                size += snprintf(to[i] + size, sizeof to[i] - (size_t)size, "%s,", names[k]);
                paths[i] += paths[k];
            }
        }
        bool asks = roll(round, 3) == 0;
        stages[i] = (troupe_stage_options){.size = sizeof *stages,
                                           .name = names[i],
                                           .to = to[i],
                                           .state = round,
                                           .on_item = asks ? ask : pass,
                                           .on_result = result_pass,
                                           .on_error = error_pass,
                                           .engines = &round->engine,
                                           .engine_count = asks};
        stages[i].capacity = 1 + roll(round, 3);
        stages[i].max_requests = 1 + roll(round, 3);
        stages[i].any_order = roll(round, 2);
    }
    round->paths = paths[0];
    troupe_pipeline_options options = {.size = sizeof options,
                                       .stages = stages,
                                       .stage_count = STAGES,
                                       .output_capacity = 1 + roll(round, 2),
                                       .trace_path = roll(round, 2) ? "/dev/null" : NULL,
                                       .allocator = allocator};
    return troupe_pipeline_open(&options, &round->pipeline, NULL) == TROUPE_OK;
}

static troupe_status round_run(struct round *round)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, i < 2 ? items_send : items_read, round);
    for (uint64_t sent = roll(round, 2 * ITEMS); round->sent < sent;)
        usleep(50);
    if (round->ending == END_EARLY_DRAIN)
        troupe_pipeline_drain(round->pipeline);
    if (round->ending == END_ENGINE_CLOSE)
        troupe_close(round->engine);
    if (round->ending == END_ABORT)
        troupe_pipeline_abort(round->pipeline);
    for (int i = 0; i < 4; i++) {
        if (i == 2)
            troupe_pipeline_drain(round->pipeline);
        pthread_join(threads[i], NULL);
    }
    return troupe_pipeline_close(round->pipeline, NULL);
}

/* Returns what went wrong, or NULL. */
static const char *round_play(unsigned seed, const char *model)
{
    struct test_allocator allocator;
    test_allocator_init(&allocator, 0);
    struct round round = {.dice = seed, .ending = seed % ENDINGS};
    troupe_options options = {.size = sizeof options,
                              .model = model,
                              .devices = "cpu",
                              .threads = 1,
                              .max_batch = 4,
                              .max_context = 16,
                              .max_queue = 3,
                              .allocator = &allocator.allocator};
    if (troupe_open(&options, &round.engine, NULL) != TROUPE_OK ||
        !pipeline_open(&round, &allocator.allocator))
        return "it did not open";
    troupe_status status = round_run(&round);
    if (round.ending != END_ENGINE_CLOSE)
        troupe_close(round.engine);

    static const troupe_status expected[ENDINGS] = {
        [END_ABORT] = TROUPE_CANCELLED, [END_FAILURE] = TROUPE_CORRUPT};
    uint64_t whole_sum = round.accepted_sum * round.paths;
    if (status != expected[round.ending])
        return troupe_status_name(status);
    if (status == TROUPE_OK ? round.read_sum != whole_sum : round.read_sum > whole_sum)
        return "items were lost or repeated";
    return allocator.live > 0 ? "memory was leaked" : NULL;
}

int main(int argc, char **argv)
{
    unsigned rounds = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    unsigned first = argc > 2 ? strtoul(argv[2], NULL, 10) : 1;
    if (rounds == 0) {
        fprintf(stderr, "usage: pipeline_stress ROUNDS [FIRST_SEED]\n");
        return 2;
    }
    struct path model = tiny_model_create((struct tiny_model){0});
    const char *fault = NULL;
    for (unsigned seed = first; !fault && seed - first < rounds; seed++) {
        /* Print the seed first, in case the alarm ends the round. */
        fprintf(stderr, "pipeline_stress 1 %u\n", seed);
        alarm(HANG_S);
        fault = round_play(seed, model.text);
    }
    folder_remove(&model);
    fprintf(stderr, "%s\n", fault ? fault : "Every round passed.");
    return fault != NULL;
}
