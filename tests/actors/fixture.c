/* The engine fixture. */
#include "tests/actors/fixture.h"

#include "runtime/integer.h"

struct fixture fixture;

static troupe_result *results[256];
static size_t result_count;

troupe_options fixture_options(troupe_options options)
{
    if (!fixture.folder.text[0])
        fixture.folder = tiny_model_create((struct tiny_model){.context = 2048});
    if (!fixture.allocator.allocator.context)
        test_allocator_init(&fixture.allocator, 0);
    options.size = sizeof options;
    options.model = fixture.folder.text;
    options.devices = "cpu";
    options.threads = options.threads ? options.threads : 1;
    options.allocator = &fixture.allocator.allocator;
    return options;
}

void fixture_open(troupe_options options)
{
    troupe_close(fixture.engine);
    options = fixture_options(options);
    troupe_error *error;
    cr_assert_eq(troupe_open(&options, &fixture.engine, &error), TROUPE_OK, "%s", error->message);
    cr_assert_eq(troupe_queue_open(fixture.engine, &fixture.queue, NULL), TROUPE_OK);
}

static void everything_release(void)
{
    troupe_close(fixture.engine);
    fixture.engine = NULL;
    while (result_count > 0)
        troupe_result_release(results[--result_count]);
}

void fixture_close(void)
{
    everything_release();
    cr_assert_eq(fixture.allocator.live, 0);
}

void fixture_remove(void)
{
    everything_release();
    if (fixture.folder.text[0])
        folder_remove(&fixture.folder);
}

const troupe_result *generate(troupe_request request)
{
    troupe_error *error;
    cr_assert_lt(result_count, COUNT_OF(results));
    troupe_status status =
        troupe_generate(fixture.engine, &request, &results[result_count], &error);
    cr_assert_eq(status, TROUPE_OK, "%s", error->message);
    return results[result_count++];
}

troupe_id submit(troupe_request request)
{
    troupe_id id;
    troupe_error *error;
    cr_assert_eq(troupe_submit(fixture.queue, &request, &id, &error), TROUPE_OK, "%s",
                 error->message);
    return id;
}

troupe_event *next(void)
{
    troupe_event *event;
    cr_assert_eq(troupe_next(fixture.queue, -1, &event), TROUPE_OK);
    return event;
}

struct ending next_ending(void)
{
    troupe_event *event;
    while ((event = next())->kind != TROUPE_EVENT_FINISHED)
        troupe_event_release(event);
    struct ending ending = {event->id, event->error ? event->error->status : TROUPE_OK,
                            event->usage->output_tokens};
    troupe_event_release(event);
    return ending;
}

void error_expect(troupe_error *error, troupe_status status, const char *field, const char *words)
{
    cr_assert_not_null(error, "expected an error that says \"%s\"", words);
    cr_assert_eq(error->status, status, "%s", error->message);
    cr_assert_str_eq(error->field ? error->field : "", field ? field : "", "%s", error->message);
    cr_assert(strstr(error->message, words), "\"%s\" lacks \"%s\"", error->message, words);
    troupe_error_release(error);
}

bool outputs_equal(const troupe_output *a, const troupe_output *b)
{
    return a->token_count == b->token_count && a->finish_reason == b->finish_reason &&
           a->text_size == b->text_size && memcmp(a->text, b->text, a->text_size) == 0 &&
           memcmp(a->tokens, b->tokens, a->token_count * sizeof *a->tokens) == 0 &&
           memcmp(a->logprobs, b->logprobs, a->token_count * sizeof *a->logprobs) == 0;
}

const char *letters(char letter, size_t size)
{
    static char text[4096];
    memset(text, letter, size);
    text[size] = '\0';
    return text;
}

uint64_t stat_of(const char *name)
{
    for (size_t i = 0; troupe_stat_name(i); i++) {
        if (strcmp(troupe_stat_name(i), name) == 0)
            return troupe_stat(fixture.engine, name);
    }
    cr_assert_fail("there is no statistic called %s", name);
    return 0;
}
