/* Items through stages: order, back-pressure, and every way of ending. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/pipeline/rig.h"

ENGINE_SUITE(flow);

Test(flow, an_item_is_a_copy_that_outlives_its_pipeline)
{
    troupe_stage_options stages[] = {STAGE(.name = "a", .on_item = forward),
                                     STAGE(.name = "b", .on_item = forward)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    struct pollfd output = {troupe_pipeline_fd(pipeline), POLLIN, 0};
    cr_assert_eq(poll(&output, 1, 0), 0);
    char bytes[] = {'x', '\0', 'y'};
    cr_assert_eq(troupe_pipeline_send(pipeline, NULL, UINT64_MAX, bytes, 3, 0, NULL), TROUPE_OK);
    memset(bytes, '!', sizeof bytes);
    cr_assert_eq(poll(&output, 1, TIMEOUT_MS), 1);
    troupe_item *item = rig_next(pipeline);
    cr_assert_eq(poll(&output, 1, 0), 0);
    cr_assert_eq(troupe_pipeline_close(pipeline, NULL), TROUPE_CANCELLED);

    cr_assert_eq(item->tag, UINT64_MAX);
    cr_assert_eq(item->data_size, 3);
    cr_assert_arr_eq(item->data, "x\0y", 4);
    cr_assert_str_eq(item->from, "b");
    troupe_item_release(item);
    fixture_close();
}

/* One item is in each ring, and one in each stage's backlog. */
static troupe_pipeline *jam(atomic_uint *calls)
{
    troupe_stage_options stages[] = {
        STAGE(.name = "a", .state = calls, .on_item = forward, .capacity = 1),
        STAGE(.name = "b", .on_item = forward, .capacity = 1)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages, .output_capacity = 1));
    for (uint64_t tag = 0; tag < 5; tag++)
        rig_send(pipeline, tag, "item");
    rig_await(calls, 4);
    return pipeline;
}

Test(flow, a_reader_that_stops_holds_back_the_sender_and_loses_nothing)
{
    atomic_uint calls = 0;
    troupe_pipeline *pipeline = jam(&calls);
    troupe_error *error;
    troupe_pipeline_send(pipeline, NULL, 5, NULL, 0, PAUSE_MS, &error);
    error_expect(error, TROUPE_BUSY, NULL, "stage \"a\" has no room. The output is full");
    cr_assert_eq(calls, 4);

    rig_expect(pipeline, 0, "item");
    rig_send(pipeline, 5, "item");
    troupe_pipeline_drain(pipeline);
    troupe_pipeline_send(pipeline, NULL, 6, NULL, 0, 0, &error);
    error_expect(error, TROUPE_STOPPED, NULL, "after a drain");
    for (uint64_t tag = 1; tag <= 5; tag++)
        rig_expect(pipeline, tag, "item");
    rig_finish(pipeline);
}

static void *send_for_ever(void *pipeline)
{
    troupe_error *error;
    troupe_pipeline_send(pipeline, NULL, 0, NULL, 0, INT64_MAX, &error);
    return error;
}

Test(flow, an_abort_ends_a_jammed_drain_and_keeps_only_the_output)
{
    for (int is_draining = 0; is_draining < 2; is_draining++) {
        atomic_uint calls = 0;
        troupe_pipeline *pipeline = jam(&calls);
        pthread_t sender;
        pthread_create(&sender, NULL, send_for_ever, pipeline);
        rig_pause();
        (is_draining ? troupe_pipeline_drain : troupe_pipeline_abort)(pipeline);
        void *error;
        pthread_join(sender, &error);
        error_expect(error, TROUPE_STOPPED, NULL, is_draining ? "a drain" : "an abort");

        troupe_pipeline_abort(pipeline);
        rig_expect(pipeline, 0, "item");
        rig_finish_with(pipeline, TROUPE_CANCELLED, NULL, "aborted");
        cr_assert_eq(calls, 4);
    }
}

static void multiply(void *state, troupe_stage *stage, const troupe_item *item)
{
    (void)state;
    for (uint64_t tag = 0; tag < item->tag; tag++)
        troupe_stage_send(stage, NULL, tag, NULL, 0);
}

struct joiner {
    uint64_t left;
    uint64_t right;
    unsigned ends;
};

static void join(void *state, troupe_stage *stage, const troupe_item *item)
{
    struct joiner *joiner = state;
    uint64_t *count = strcmp(item->from, "left") == 0 ? &joiner->left : &joiner->right;
    if (item->tag != (*count)++)
        troupe_stage_fail(stage, TROUPE_CORRUPT, "out of order");
}

static void join_end(void *state, troupe_stage *stage)
{
    struct joiner *joiner = state;
    joiner->ends++;
    troupe_stage_send(stage, "output", joiner->left + joiner->right, "sum", 3);
}

Test(flow, a_diamond_of_the_smallest_rings_keeps_each_branch_in_order_and_ends_once)
{
    struct joiner joiner = {0};
    troupe_stage_options stages[] = {
        STAGE(.name = "fork", .to = "left, right", .on_item = multiply, .capacity = 1),
        STAGE(.name = "left", .to = "join", .on_item = forward, .capacity = 1),
        STAGE(.name = "right", .on_item = forward, .capacity = 1),
        STAGE(.name = "join", .state = &joiner, .on_item = join, .on_end = join_end,
              .capacity = 1)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, 100, "");
    troupe_pipeline_drain(pipeline);
    rig_expect(pipeline, 200, "sum");
    rig_finish(pipeline);
    cr_assert(joiner.left == 100 && joiner.right == 100 && joiner.ends == 1);
}

static void end_count(void *ends, troupe_stage *stage)
{
    (void)stage;
    ++*(atomic_uint *)ends;
}

Test(flow, output_that_is_never_read_is_not_called_a_success)
{
    troupe_stage_options stages[] = {STAGE(.name = "a", .on_item = multiply)};
    troupe_pipeline *pipeline = rig_open(OPTIONS(stages));
    rig_send(pipeline, 2, "");
    troupe_pipeline_drain(pipeline);
    rig_expect(pipeline, 0, "");
    rig_pause();
    cr_assert_eq(troupe_pipeline_close(pipeline, NULL), TROUPE_CANCELLED);
    fixture_close();
}

static void fail_twice(void *state, troupe_stage *stage, const troupe_item *item)
{
    troupe_stage_fail(stage, TROUPE_CORRUPT, item->data);
    troupe_stage_fail(stage, TROUPE_SYSTEM, "and again");
    *(bool *)state = troupe_stage_send(stage, NULL, 0, NULL, 0);
}

static void log_keep(void *lines, troupe_log_level level, const char *message)
{
    snprintf(((char(*)[200])lines)[level], 200, "%s", message);
}

Test(flow, a_failing_stage_ends_every_stage_with_its_first_error)
{
    bool could_send = true;
    atomic_uint ends = 0;
    char lines[TROUPE_LOG_DEBUG + 1][200] = {0};
    troupe_stage_options stages[] = {
        STAGE(.name = "parse", .state = &could_send, .on_item = fail_twice),
        STAGE(.name = "last", .state = &ends, .on_item = forward, .on_end = end_count)};
    troupe_pipeline *pipeline =
        rig_open(OPTIONS(stages, .log = log_keep, .callback_context = lines));
    rig_send(pipeline, 0, "100% bad \xff");
    troupe_pipeline_drain(pipeline);
    troupe_item *item;
    cr_assert_eq(troupe_pipeline_next(pipeline, -1, &item), TROUPE_STOPPED);
    troupe_error *error;
    troupe_pipeline_send(pipeline, NULL, 0, NULL, 0, 0, &error);
    error_expect(error, TROUPE_STOPPED, NULL, "has failed: stage \"parse\": 100% bad");
    rig_finish_with(pipeline, TROUPE_CORRUPT, NULL, "stage \"parse\": 100% bad ?");

    cr_assert(!could_send && ends == 0);
    cr_assert(strstr(lines[TROUPE_LOG_ERROR], "100% bad"));
    cr_assert(strstr(lines[TROUPE_LOG_WARNING], "and again"));
}

static bool child_is_refused(troupe_pipeline *pipeline)
{
    size_t allocations = fixture.allocator.requests;
    troupe_item *item;
    troupe_error *error;
    troupe_pipeline_drain(pipeline);
    troupe_pipeline_abort(pipeline);
    return troupe_pipeline_send(pipeline, NULL, 0, NULL, 0, INT64_MAX, &error) == TROUPE_FORKED &&
           strstr(error->message, "fork") &&
           troupe_pipeline_next(pipeline, -1, &item) == TROUPE_FORKED &&
           troupe_pipeline_fd(pipeline) == -1 &&
           troupe_pipeline_close(pipeline, NULL) == TROUPE_FORKED &&
           fixture.allocator.requests == allocations;
}

Test(flow, a_child_of_fork_gets_errors_and_takes_nothing_from_its_parent)
{
    atomic_uint calls = 0;
    troupe_pipeline *pipeline = jam(&calls);
    pid_t child = fork();
    if (child == 0)
        _exit(!child_is_refused(pipeline));
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    for (uint64_t tag = 0; tag < 5; tag++)
        rig_expect(pipeline, tag, "item");
    rig_finish(pipeline);
}
