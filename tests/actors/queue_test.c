/* Events, readers, cancels and shutdown, on real threads. */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "runtime/buffer.h"
#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(queue);

/* Work that outlasts any test: it runs one choice at a time in an engine with a max_batch of 1. */
#define ENDLESS(...) \
    REQUEST(.prompt = "x", .ignore_eos = true, .choices = TROUPE_MAX_CHOICES, __VA_ARGS__)

static void output_await(void)
{
    for (bool seen = false; !seen;) {
        troupe_event *event = next();
        seen = event->kind == TROUPE_EVENT_OUTPUT;
        troupe_event_release(event);
    }
}

Test(queue, a_stream_is_started_then_output_that_joins_to_the_whole_then_finished)
{
    OPEN();
    int mine;
    troupe_request request =
        REQUEST(.prompt = "Hello", .max_tokens = 300, .ignore_eos = true, .user_data = &mine);
    troupe_id id = submit(request);
    troupe_event *event = next();
    cr_assert(event->kind == TROUPE_EVENT_STARTED && event->id == id && event->user_data == &mine);
    cr_assert(event->prompt_token_count == 5 && event->prompt_tokens[0] == 'H');
    troupe_event_release(event);

    struct buffer text = {.allocator = &fixture.allocator.allocator};
    size_t tokens = 0;
    while ((event = next())->kind == TROUPE_EVENT_OUTPUT) {
        buffer_append(&text, event->output->text, event->output->text_size);
        tokens += event->output->token_count;
        cr_assert_eq(event->output->finish_reason,
                     tokens == 300 ? TROUPE_FINISH_LENGTH : TROUPE_FINISH_NONE);
        troupe_event_release(event);
    }
    cr_assert(!event->error && event->usage->prompt_tokens == 5 &&
              event->usage->output_tokens == 300);
    troupe_event_release(event);
    const troupe_output *whole = generate(request)->choices[0];
    cr_assert(text.size == whole->text_size && memcmp(text.bytes, whole->text, text.size) == 0);
    cr_assert_eq(troupe_next(fixture.queue, 10, &event), TROUPE_TIMEOUT);
    buffer_free(&text);
    fixture_close();
}

Test(queue, the_descriptor_is_readable_exactly_while_an_event_waits)
{
    OPEN();
    struct pollfd readable = {troupe_queue_fd(fixture.queue), .events = POLLIN};
    cr_assert_eq(poll(&readable, 1, 0), 0);
    submit(REQUEST(.prompt = "a", .max_tokens = 20));
    for (bool finished = false; !finished;) {
        troupe_event *event;
        cr_assert_eq(poll(&readable, 1, -1), 1);
        cr_assert_eq(troupe_next(fixture.queue, 0, &event), TROUPE_OK);
        finished = event->kind == TROUPE_EVENT_FINISHED;
        troupe_event_release(event);
    }
    cr_assert_eq(poll(&readable, 1, 0), 0);
}

Test(queue, a_full_queue_says_busy_until_a_finished_is_read)
{
    OPEN(.max_queue = 2);
    troupe_request request = REQUEST(.prompt = "a", .max_tokens = 1);
    submit(request);
    for (int round = 0; round < 20; round++) {
        submit(request);
        troupe_error *error;
        troupe_submit(fixture.queue, &request, NULL, &error);
        error_expect(error, TROUPE_BUSY, NULL, "--max-queue");
        cr_assert_eq(next_ending().status, TROUPE_OK);
    }
    fixture_close();
}

Test(queue, a_limited_queue_that_nobody_reads_leaves_room_for_others)
{
    OPEN(.max_queue = 2);
    troupe_queue_limit(fixture.queue, 1);
    troupe_request request = REQUEST(.prompt = "a", .max_tokens = 1);
    submit(request);
    cr_assert_eq(troupe_submit(fixture.queue, &request, NULL, NULL), TROUPE_BUSY);
    cr_assert_eq(generate(request)->usage->output_tokens, 1);
    next_ending();
    submit(request);
}

Test(queue, a_reader_that_stops_holds_no_blocks_and_later_gets_everything_in_one_event)
{
    OPEN(.kv_blocks = 32);
    troupe_request request = REQUEST(.prompt = "a", .ignore_eos = true);
    submit(request);
    /* This needs the whole pool too, and is newer. */
    const troupe_result *other = generate(request);
    troupe_event_release(next());
    troupe_event *event = next();
    cr_assert_eq(event->output->token_count, 511);
    cr_assert(outputs_equal(event->output, other->choices[0]));
    troupe_event_release(event);
}

Test(queue, cancel_ends_a_running_and_a_waiting_request_and_returns_every_block)
{
    OPEN(.max_batch = 1);
    troupe_id running = submit(ENDLESS());
    output_await();
    troupe_id waiting = submit(ENDLESS());
    troupe_cancel(fixture.engine, waiting);
    struct ending ending = next_ending();
    cr_assert(ending.id == waiting && ending.status == TROUPE_CANCELLED &&
              ending.output_tokens == 0);

    troupe_cancel(fixture.engine, running);
    troupe_cancel(fixture.engine, running);
    ending = next_ending();
    cr_assert(ending.id == running && ending.status == TROUPE_CANCELLED &&
              ending.output_tokens > 0);
    troupe_stop(fixture.engine, 0);
    cr_assert_eq(stat_of("kv_blocks_held"), 0);
    fixture_close();
}

Test(queue, a_late_cancel_does_not_hit_the_next_request_in_its_place)
{
    OPEN(.max_queue = 1);
    troupe_id old = submit(REQUEST(.prompt = "a", .max_tokens = 1));
    next_ending();
    cr_assert_neq(submit(REQUEST(.prompt = "a", .max_tokens = 500, .ignore_eos = true)), old);
    troupe_cancel(fixture.engine, old);
    troupe_cancel(fixture.engine, 0);
    cr_assert_eq(next_ending().status, TROUPE_OK);
}

Test(queue, a_deadline_ends_a_request_whether_it_runs_or_waits)
{
    OPEN(.max_batch = 1);
    submit(ENDLESS(.timeout_ms = 100));
    submit(ENDLESS(.timeout_ms = 20));
    cr_assert_eq(next_ending().status, TROUPE_TIMEOUT);
    cr_assert_eq(next_ending().status, TROUPE_TIMEOUT);
}

static void *reader_run(void *finished)
{
    troupe_event *event;
    while (troupe_next(fixture.queue, -1, &event) == TROUPE_OK) {
        *(atomic_int *)finished += event->kind == TROUPE_EVENT_FINISHED && !event->error;
        troupe_event_release(event);
    }
    return NULL;
}

Test(queue, stop_lets_requests_drain_then_wakes_every_reader)
{
    OPEN();
    atomic_int finished = 0;
    pthread_t readers[4];
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        cr_assert_eq(pthread_create(&readers[i], NULL, reader_run, &finished), 0);
    troupe_request request = REQUEST(.prompt = "a", .max_tokens = 50);
    for (int i = 0; i < 100; i++)
        submit(request);
    cr_assert_eq(troupe_health(fixture.engine, NULL), TROUPE_OK);
    troupe_stop(fixture.engine, -1);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        pthread_join(readers[i], NULL);
    cr_assert_eq(finished, 100);
    cr_assert_eq(troupe_submit(fixture.queue, &request, NULL, NULL), TROUPE_STOPPED);
    cr_assert_eq(troupe_health(fixture.engine, NULL), TROUPE_STOPPED);
    fixture_close();
}

Test(queue, stop_cancels_what_does_not_drain_in_time)
{
    OPEN(.max_batch = 1);
    submit(ENDLESS());
    troupe_stop(fixture.engine, 10);
    cr_assert_eq(next_ending().status, TROUPE_CANCELLED);
    troupe_event *event;
    cr_assert_eq(troupe_next(fixture.queue, -1, &event), TROUPE_STOPPED);
}

Test(queue, closing_a_queue_cancels_its_own_requests_only)
{
    OPEN(.max_batch = 1);
    troupe_queue *other;
    cr_assert_eq(troupe_queue_open(fixture.engine, &other, NULL), TROUPE_OK);
    cr_assert_eq(troupe_submit(other, &ENDLESS(), NULL, NULL), TROUPE_OK);
    submit(REQUEST(.prompt = "a", .max_tokens = 5));
    troupe_queue_close(other);
    cr_assert_eq(next_ending().status, TROUPE_OK);
}

Test(queue, closing_with_work_in_flight_leaks_nothing_and_events_outlive_it)
{
    for (int round = 0; round < 20; round++) {
        OPEN(.kv_blocks = 8, .swap_bytes = 1 << 16, .preempt = "swap");
        for (int i = 0; i < 10; i++)
            submit(ENDLESS());
        troupe_event *event = next();
        usleep(round * 500);
        troupe_close(fixture.engine);
        fixture.engine = NULL;
        cr_assert_eq(event->prompt_tokens[0], 'x');
        troupe_event_release(event);
        fixture_close();
    }
}
