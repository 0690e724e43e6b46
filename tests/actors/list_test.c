/* Lists of prompts, tenants, and what the tokenizer stores and skips. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(list);

/* An allocator that weighs what is live, and can hold the tokenizer's worker in its task. */
static struct {
    atomic_size_t bytes;
    atomic_bool holds_worker;
    atomic_bool has_worker;
    atomic_size_t worker_requests;
} heap;

static void worker_hold(void)
{
    char name[16];
    pthread_getname_np(pthread_self(), name, sizeof name);
    if (strcmp(name, "tokenize worker") != 0)
        return;
    heap.worker_requests++;
    for (heap.has_worker = true; heap.holds_worker;)
        usleep(100);
}

static void *heap_reallocate(void *context, void *pointer, size_t size)
{
    (void)context;
    worker_hold();
    heap.bytes -= malloc_usable_size(pointer);
    void *resized = realloc(pointer, size);
    heap.bytes += malloc_usable_size(resized);
    return resized;
}

static void heap_release(void *context, void *pointer)
{
    (void)context;
    heap.bytes -= malloc_usable_size(pointer);
    free(pointer);
}

/* With its one slot taken for good, if `is_full`. */
static void engine_open(bool is_full)
{
    static const troupe_allocator allocator = {heap_reallocate, heap_release, NULL};
    fixture.folder = tiny_model_create((struct tiny_model){.context = 1 << 17});
    troupe_options options = fixture_options((troupe_options){.max_batch = 1});
    options.allocator = &allocator;
    cr_assert_eq(troupe_open(&options, &fixture.engine, NULL), TROUPE_OK);
    cr_assert_eq(troupe_queue_open(fixture.engine, &fixture.queue, NULL), TROUPE_OK);
    if (is_full)
        submit(REQUEST(.prompt = "x", .ignore_eos = true, .priority = -1));
}

static void waiting_await(uint64_t count)
{
    while (stat_of("sequences_waiting") < count)
        usleep(100);
}

static troupe_list *list_open(troupe_request shared)
{
    troupe_list *list;
    troupe_error *error;
    cr_assert_eq(troupe_list_open(fixture.engine, &shared, &list, &error), TROUPE_OK, "%s",
                 error->message);
    return list;
}

static const char *filled(char *text, size_t size, char letter)
{
    memset(text, letter, size - 1);
    return text;
}

/* About 250,000 edges, which differ with `mark`. */
static troupe_request many_choices(char mark)
{
    static char texts[4096][64];
    static const char *choices[COUNT_OF(texts)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        snprintf(texts[i], sizeof texts[i], "%zu%c%055zu", i, mark, i);
        choices[i] = texts[i];
    }
    return REQUEST(.prompt = "a", .one_of = choices, .one_of_count = COUNT_OF(choices));
}

Test(list, an_item_gets_what_the_same_request_gets)
{
    OPEN();
    troupe_request shared = REQUEST(.max_tokens = 12, .temperature = 1, .has_seed = true, .seed = 7,
                                    .stop = (const char *[]){"zz"}, .stop_count = 1);
    troupe_list *list = list_open(shared);
    shared.prompt = "ab";
    const troupe_output *alone = generate(shared)->choices[0];
    troupe_list_item items[] = {
        {&items[0], .prompt = "ab"},
        {&items[1], .prompt = "abc", .prompt_size = 2},
        {&items[2], .prompt_tokens = (int32_t[]){'a', 'b'}, .prompt_token_count = 2},
    };
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        cr_assert_eq(troupe_list_submit(fixture.queue, list, &items[i], NULL, NULL), TROUPE_OK);
        size_t count = 0;
        for (bool is_last = false; !is_last;) {
            troupe_event *event = next();
            cr_assert_eq(event->user_data, &items[i]);
            for (size_t k = 0; event->output && k < event->output->token_count; k++)
                cr_assert_eq(event->output->tokens[k], alone->tokens[count++]);
            is_last = event->kind == TROUPE_EVENT_FINISHED;
            troupe_event_release(event);
        }
        cr_assert_eq(count, alone->token_count);
    }
    troupe_close(fixture.engine);
    fixture.engine = NULL;
    troupe_list_release(list);
    fixture_close();
}

Test(list, what_a_list_cannot_take_is_refused_by_name)
{
    OPEN();
    const struct {
        troupe_request shared;
        const char *field;
        const char *words;
    } cases[] = {
        {REQUEST(.prompt = "a"), "prompt", "with each item"},
        {REQUEST(.user_data = &fixture), "user_data", "with each item"},
        {REQUEST(.tools_json = "[]"), "tools_json", "need messages"},
        {REQUEST(.top_p = 2), "top_p", "from 0 to 1"},
    };
    troupe_list *list;
    troupe_error *error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_list_open(fixture.engine, &cases[i].shared, &list, &error);
        cr_assert_null(list);
        error_expect(error, TROUPE_INVALID, cases[i].field, cases[i].words);
    }
    list = list_open(REQUEST());
    troupe_list_submit(fixture.queue, list, &(troupe_list_item){0}, NULL, &error);
    error_expect(error, TROUPE_INVALID, "prompt", "exactly one");
    troupe_engine *first = fixture.engine;
    fixture.engine = NULL;
    OPEN();
    troupe_list_submit(fixture.queue, list, &(troupe_list_item){.prompt = "a"}, NULL, &error);
    error_expect(error, TROUPE_INVALID, NULL, "different engines");
    troupe_list_release(list);
    troupe_close(first);
    fixture_close();
}

Test(list, a_seed_without_has_seed_is_refused)
{
    OPEN();
    troupe_error *error;
    troupe_submit(fixture.queue, &REQUEST(.prompt = "a", .seed = 7), NULL, &error);
    error_expect(error, TROUPE_INVALID, "seed", "has_seed");
}

Test(list, tenants_share_no_cached_prefix_whatever_their_salts)
{
    OPEN();
    const char *names[][2] = {{"ab", NULL}, {NULL, "ab"}, {"a", "b"}, {"b", "a"}, {NULL, NULL}};
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            troupe_request request = REQUEST(.prompt = letters('q', 100), .max_tokens = 1,
                                             .tenant = names[i][0], .cache_salt = names[i][1]);
            cr_assert_eq(generate(request)->usage->cached_tokens, round ? 96 : 0);
        }
    }
}

Test(list, shared_fields_are_stored_once)
{
    static char salt[1 << 20];
    engine_open(true);
    size_t before = heap.bytes;
    troupe_list *list = list_open(REQUEST(.cache_salt = filled(salt, sizeof salt, 's')));
    for (int i = 0; i < 200; i++)
        troupe_list_submit(fixture.queue, list, &(troupe_list_item){.prompt = "a"}, NULL, NULL);
    troupe_list_release(list);
    waiting_await(200);
    cr_assert_lt(heap.bytes - before, 8 * sizeof salt);
}

Test(list, a_grammar_is_stored_once_and_compiled_once_for_all_its_requests)
{
    engine_open(true);
    size_t before = heap.bytes;
    submit(many_choices('a'));
    waiting_await(1);
    size_t first = heap.bytes - before;
    size_t compile_requests = heap.worker_requests;
    for (int i = 0; i < 8; i++)
        submit(many_choices('a'));
    waiting_await(9);
    cr_assert_lt(heap.bytes - before, 3 * first);
    cr_assert_eq(heap.worker_requests, compile_requests);
}

Test(list, grammars_past_their_budget_wait_and_are_all_served)
{
    enum {
        COUNT = 40
    };
    engine_open(false);
    size_t before = heap.bytes;
    troupe_id first = submit(REQUEST(.prompt = "x", .ignore_eos = true));
    for (int i = 0; i < COUNT; i++) {
        troupe_request request = many_choices((char)('A' + i));
        request.max_tokens = 1;
        submit(request);
    }
    while (heap.bytes - before < 64 << 20)
        usleep(100);
    /* A small grammar does not wait with them. */
    submit(REQUEST(.prompt = "a", .one_of = (const char *[]){"b"}, .one_of_count = 1,
                   .priority = -1000));
    cr_assert_eq(next_ending().status, TROUPE_OK);
    troupe_cancel(fixture.engine, first);
    for (int i = 0; i <= COUNT; i++) {
        cr_assert_lt(stat_of("sequences_waiting"), COUNT / 2);
        struct ending ending = next_ending();
        cr_assert_eq(ending.status, ending.id == first ? TROUPE_CANCELLED : TROUPE_OK);
    }
}

Test(list, a_long_task_delays_no_short_one_and_those_behind_it_can_be_given_up)
{
    static char text[100000];
    engine_open(false);
    heap.holds_worker = true;
    troupe_request long_one = REQUEST(.prompt = filled(text, sizeof text, 'a'));
    troupe_id held = submit(long_one);
    while (!heap.has_worker)
        usleep(100);
    troupe_id cancelled = submit(long_one);
    troupe_id large_grammar = submit(many_choices('a'));
    generate(REQUEST(.prompt = "a", .json_schema = "{\"type\": \"boolean\"}"));

    long_one.timeout_ms = 1;
    troupe_id expired = submit(long_one);
    struct ending ending = next_ending();
    cr_assert(ending.id == expired && ending.status == TROUPE_TIMEOUT);
    const troupe_id ids[] = {cancelled, large_grammar, held};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        troupe_cancel(fixture.engine, ids[i]);
        heap.holds_worker = ids[i] != held;
        ending = next_ending();
        cr_assert(ending.id == ids[i] && ending.status == TROUPE_CANCELLED);
    }
    cr_assert_eq(stat_of("prompt_tokens"), 1);
}
