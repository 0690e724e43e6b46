/* Stages that submit to engines: every request is answered once, whatever the engine does. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/pipeline/rig.h"

ENGINE_SUITE(engines);

#define ASKER(...)                                                                             \
    STAGE(.name = "ask", .on_item = ask, .on_result = result_send, .engines = &fixture.engine, \
          .engine_count = 1, __VA_ARGS__)

/* A request generates as many tokens as its tag. With this tag, it runs for as long as 128 whole
 * contexts take. */
#define ENDLESS 0

static troupe_request request_for(const char *prompt, uint64_t tag)
{
    return REQUEST(.prompt = prompt, .max_tokens = tag, .choices = tag == ENDLESS ? 128 : 1,
                   .ignore_eos = true, .temperature = 1, .has_seed = true, .seed = 3);
}

static void ask(void *calls, troupe_stage *stage, const troupe_item *item)
{
    troupe_request request = request_for(item->data, item->tag);
    troupe_stage_submit(stage, fixture.engine, &request, item->tag, item->data, item->data_size);
    if (calls)
        ++*(atomic_uint *)calls;
}

static void result_send(void *state, troupe_stage *stage, const troupe_item *note,
                        const troupe_result *result)
{
    (void)state;
    const troupe_output *output = result->choices[0];
    troupe_stage_send(stage, NULL, note->tag, output->logprobs,
                      output->token_count * sizeof(float));
}

static void error_send(void *state, troupe_stage *stage, const troupe_item *note,
                       const troupe_error *error)
{
    (void)state;
    const char *name = troupe_status_name(error->status);
    troupe_stage_send(stage, NULL, note->tag, name, strlen(name));
}

static bool is_answer(const troupe_item *item, const troupe_result *alone)
{
    return item->data_size == alone->choices[0]->token_count * sizeof(float) &&
           memcmp(item->data, alone->choices[0]->logprobs, item->data_size) == 0;
}

/* Submits its own request once the answer has come, so the engine must have room for one more. */
static void answer_expect(troupe_pipeline *pipeline, uint64_t tag, const char *prompt)
{
    troupe_item *item = rig_next(pipeline);
    cr_assert_eq(item->tag, tag);
    cr_assert(is_answer(item, generate(request_for(prompt, tag))));
    troupe_item_release(item);
}

static void stat_await(const char *name, uint64_t least)
{
    for (int waited_ms = 0; stat_of(name) < least; waited_ms++) {
        cr_assert_lt(waited_ms, TIMEOUT_MS);
        usleep(1000);
    }
}

Test(engines, answers_come_in_order_with_the_bits_that_they_have_alone)
{
    OPEN();
    troupe_stage_options stages[] = {ASKER(.on_error = error_send, .max_requests = 4)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, 40, "slow");
    rig_send(pipeline, 1, "quick");
    rig_send(pipeline, 2, letters('x', 3000));
    rig_send(pipeline, 3, "");
    rig_send(pipeline, 4, "last");
    troupe_pipeline_drain(pipeline);
    answer_expect(pipeline, 40, "slow");
    answer_expect(pipeline, 1, "quick");
    rig_expect(pipeline, 2, "too_long");
    rig_expect(pipeline, 3, "invalid");
    answer_expect(pipeline, 4, "last");
    rig_finish(pipeline);
}

Test(engines, any_order_passes_a_slow_request_and_an_abort_cancels_it)
{
    OPEN(.max_batch = 256);
    troupe_stage_options stages[] = {ASKER(.any_order = true)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, ENDLESS, "slow");
    rig_send(pipeline, 1, "quick");
    answer_expect(pipeline, 1, "quick");
    troupe_pipeline_abort(pipeline);
    troupe_item *item;
    cr_assert_eq(troupe_pipeline_next(pipeline, -1, &item), TROUPE_STOPPED);
    stat_await("requests_finished", 3);
    cr_assert_lt(stat_of("output_tokens"), 128 * 2000);
    rig_finish_with(pipeline, TROUPE_CANCELLED, NULL, "aborted");
}

Test(engines, a_busy_engine_holds_back_the_stage_until_others_make_room)
{
    OPEN(.max_queue = 1);
    const troupe_result *alone = generate(request_for("wait", 5));
    submit(request_for("hog", 1));
    atomic_uint calls = 0;
    troupe_stage_options stages[] = {ASKER(.state = &calls, .max_requests = 2)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    for (int i = 0; i < 4; i++)
        rig_send(pipeline, 5, "wait");
    rig_await(&calls, 2);
    troupe_item *item;
    cr_assert_eq(troupe_pipeline_next(pipeline, PAUSE_MS, &item), TROUPE_TIMEOUT);
    cr_assert_eq(calls, 2);

    next_ending();
    for (int i = 0; i < 4; i++) {
        item = rig_next(pipeline);
        cr_assert(is_answer(item, alone));
        troupe_item_release(item);
    }
    rig_finish(pipeline);
}

static void ask_eight(void *state, troupe_stage *stage, const troupe_item *item)
{
    for (int i = 0; i < 8; i++)
        ask(state, stage, item);
}

Test(engines, a_stalled_pipeline_keeps_no_request_in_the_engine)
{
    OPEN(.max_queue = 2);
    const troupe_result *alone = generate(request_for("stall", 3));
    troupe_stage_options stages[] = {ASKER(.max_requests = 3)};
    stages->on_item = ask_eight;
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages, .output_capacity = 1));
    rig_send(pipeline, 3, "stall");
    /* With room for two requests and no reader, the last six ran only because the stage kept
     * reading events. */
    stat_await("requests_finished", 1 + 8);
    for (int i = 0; i < 8; i++) {
        troupe_item *item = rig_next(pipeline);
        cr_assert(item->tag == 3 && is_answer(item, alone));
        troupe_item_release(item);
    }
    rig_finish(pipeline);
}

Test(engines, a_request_s_error_fails_a_pipeline_that_does_not_handle_it)
{
    OPEN();
    troupe_stage_options stages[] = {ASKER()};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, UINT32_MAX, letters('x', 3000));
    rig_finish_with(pipeline, TROUPE_TOO_LONG, "prompt",
                    "stage \"ask\": the request with tag 4294967295: ");
}

Test(engines, an_engine_that_stops_or_closes_answers_what_runs_waits_and_follows)
{
    for (int is_closing = 0; is_closing < 2; is_closing++) {
        OPEN(.max_queue = 1);
        atomic_uint calls = 0;
        troupe_stage_options stages[] = {ASKER(.state = &calls, .on_error = error_send)};
        troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
        rig_send(pipeline, ENDLESS, "runs");
        rig_send(pipeline, 1, "waits");
        rig_await(&calls, 2);
        if (is_closing)
            troupe_close(fixture.engine);
        else
            troupe_stop(fixture.engine, 0);
        rig_send(pipeline, 2, "follows");
        rig_expect(pipeline, ENDLESS, is_closing ? "stopped" : "cancelled");
        rig_expect(pipeline, 1, "stopped");
        rig_expect(pipeline, 2, "stopped");
        fixture.engine = is_closing ? NULL : fixture.engine;
        rig_finish(pipeline);
    }
}

static void engine_close_try(void *state, troupe_stage *stage, const troupe_item *item)
{
    (void)state;
    const char *name = troupe_status_name(troupe_close(fixture.engine));
    troupe_stage_send(stage, "output", item->tag, name, strlen(name));
}

Test(engines, no_stage_can_close_an_engine_that_its_pipeline_is_using)
{
    OPEN();
    troupe_stage_options stages[] = {ASKER(.to = "output"), ASKER(.to = "output"),
                                     STAGE(.name = "other", .on_item = engine_close_try)};
    stages[1].name = "own";
    stages[1].on_item = engine_close_try;
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    for (uint64_t i = 1; i < COUNT_OF(stages); i++) {
        cr_assert_eq(troupe_pipeline_send(pipeline, stages[i].name, i, NULL, 0, 0, NULL),
                     TROUPE_OK);
        rig_expect(pipeline, i, "invalid");
    }
    rig_send(pipeline, 3, "unharmed");
    answer_expect(pipeline, 3, "unharmed");
    rig_finish(pipeline);
}

/* This stage's call lasts until the engine has room. */
static void room_await(void *calls, troupe_stage *stage, const troupe_item *item)
{
    (void)stage, (void)item;
    ++*(atomic_uint *)calls;
    troupe_request request = request_for("room", 1);
    troupe_result *result = NULL;
    for (int waited_ms = 0; !result && waited_ms < TIMEOUT_MS; waited_ms++) {
        if (troupe_generate(fixture.engine, &request, &result, NULL) != TROUPE_OK)
            usleep(1000);
    }
    *(atomic_uint *)calls += result != NULL;
    troupe_result_release(result);
}

Test(engines, a_close_cancels_one_stage_s_requests_while_it_waits_for_another)
{
    OPEN(.max_queue = 1);
    atomic_uint calls = 0;
    troupe_stage_options stages[] = {ASKER(.state = &calls),
                                     STAGE(.name = "slow", .state = &calls, .on_item = room_await)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, ENDLESS, "runs");
    rig_await(&calls, 1);
    cr_assert_eq(troupe_pipeline_send(pipeline, "slow", 0, NULL, 0, 0, NULL), TROUPE_OK);
    rig_await(&calls, 2);
    cr_assert_eq(troupe_pipeline_close(pipeline, NULL), TROUPE_CANCELLED);
    cr_assert_eq(calls, 3);
    fixture_close();
}

static void rank_note(void *rank, troupe_log_level level, const char *message)
{
    (void)level;
    static const char name[] = "rank 0 (process ";
    if (strncmp(message, name, strlen(name)) == 0)
        *(atomic_int *)rank = (int)strtol(message + strlen(name), NULL, 10);
}

Test(engines, an_engine_that_fails_answers_what_runs_and_follows)
{
    atomic_int rank = 0;
    OPEN(.isolate = true, .recovery_window_s = -1, .log = rank_note, .callback_context = &rank);
    cr_assert_gt(rank, 1);
    atomic_uint calls = 0;
    troupe_stage_options stages[] = {ASKER(.state = &calls, .on_error = error_send)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, ENDLESS, "runs");
    rig_await(&calls, 1);
    kill(rank, SIGKILL);
    rig_expect(pipeline, ENDLESS, "device");
    rig_send(pipeline, 1, "follows");
    rig_expect(pipeline, 1, "device");
    rig_finish(pipeline);
}

static void ask_both(void *engines, troupe_stage *stage, const troupe_item *item)
{
    troupe_request request = request_for(item->data, item->tag);
    for (uint64_t i = 0; i < 2; i++)
        troupe_stage_submit(stage, ((troupe_engine **)engines)[i], &request, i, NULL, 0);
}

Test(engines, one_engine_that_is_busy_and_then_closes_does_not_hold_up_another)
{
    OPEN(.max_queue = 1);
    submit(request_for("hog", 1));
    troupe_engine *engines[2] = {fixture.engine};
    fixture.engine = NULL;
    OPEN();
    engines[1] = fixture.engine;
    troupe_stage_options stages[] = {
        STAGE(.name = "both", .state = engines, .on_item = ask_both, .on_result = result_send,
              .on_error = error_send, .any_order = true, .engines = engines, .engine_count = 2)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, 1, "both");
    answer_expect(pipeline, 1, "both");
    troupe_close(engines[0]);
    rig_expect(pipeline, 0, "stopped");
    rig_finish(pipeline);
}

static void nothing(void *state, troupe_stage *stage, const troupe_item *item)
{
    (void)state, (void)stage, (void)item;
}

static void end_ask_thrice(void *ends, troupe_stage *stage)
{
    unsigned count = ++*(unsigned *)ends;
    if (count <= 3)
        ask(NULL, stage, &(troupe_item){"again", 5, .tag = count});
}

Test(engines, on_end_is_called_again_while_it_submits)
{
    OPEN();
    unsigned ends = 0;
    troupe_stage_options stages[] = {ASKER(.state = &ends, .on_end = end_ask_thrice)};
    stages->on_item = nothing;
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    troupe_pipeline_drain(pipeline);
    for (uint64_t tag = 1; tag <= 3; tag++)
        answer_expect(pipeline, tag, "again");
    rig_finish(pipeline);
    cr_assert_eq(ends, 4);
}

/* Returns the run's status, and counts the right answers. */
static troupe_status starved_run(struct test_allocator *allocator, const char *trace_path,
                                 const troupe_result *alone, unsigned *answers)
{
    troupe_stage_options stages[] = {ASKER(.max_requests = 3),
                                     STAGE(.name = "pass", .on_item = forward, .capacity = 1)};
    stages->on_item = ask_eight;
    troupe_pipeline_options options =
        OPTIONS(stages, .allocator = &allocator->allocator, .trace_path = trace_path);
    troupe_pipeline *pipeline;
    troupe_status status = troupe_pipeline_open(&options, &pipeline, NULL);
    if (status != TROUPE_OK)
        return status;
    status = troupe_pipeline_send(pipeline, NULL, 2, "starve", 6, 0, NULL);
    troupe_pipeline_drain(pipeline);
    for (troupe_item *item; troupe_pipeline_next(pipeline, -1, &item) == TROUPE_OK; ++*answers) {
        cr_assert(is_answer(item, alone));
        troupe_item_release(item);
    }
    troupe_status ending = troupe_pipeline_close(pipeline, NULL);
    return status == TROUPE_OK ? ending : status;
}

Test(engines, failing_any_allocation_gives_no_memory_and_leaks_nothing)
{
    OPEN();
    const troupe_result *alone = generate(request_for("starve", 2));
    struct test_allocator allocator;
    size_t fail_at = 0;
    do {
        test_allocator_init(&allocator, ++fail_at);
        unsigned answers = 0;
        troupe_status status = starved_run(&allocator, "/dev/null", alone, &answers);
        bool has_failed = test_allocator_has_failed(&allocator);
        cr_assert_eq(status, has_failed ? TROUPE_NO_MEMORY : TROUPE_OK, "at %zu", fail_at);
        cr_assert(has_failed || answers == 8);
        cr_assert_eq(allocator.live, 0, "at %zu", fail_at);
    } while (test_allocator_has_failed(&allocator));
    cr_assert_gt(fail_at, 50);
    fixture_close();
}
