/* Sliding windows through the scheduler and the KV manager, at a real model's sizes. The actors run
 * on one thread, so every count is the same in every run. */
#include <criterion/criterion.h>

#include "engine/options.h"
#include "tests/support/manual_engine.h"

enum {
    BLOCK_SIZE = 16,
    WINDOW = 4096,
    WINDOW_BLOCKS = WINDOW / BLOCK_SIZE + 1,
    CONTEXT = 32768,
    PROMPT = 32000,
    SMALL_POOL = 312,
    ROOMY_POOL = 1 << 14,
};

static const struct cache_set all_windowed = {1, {WINDOW}};
static const struct cache_set one_full_in_four = {4, {WINDOW, WINDOW, WINDOW, WINDOW_WHOLE}};

struct client {
    int32_t tokens[CONTEXT]; /* the prompt, and then the first choice's output */
    uint32_t length;
    troupe_usage usage;
    bool has_finished;
};

static troupe_engine *engine;
static troupe_queue *queue;
static uint64_t max_held;
static struct client first;
static struct client second;

static struct limits limits_of(struct cache_set caches, uint32_t step_tokens, uint32_t kv_blocks)
{
    uint32_t max_batch = MIN(step_tokens, 4);
    return (struct limits){
        {BLOCK_SIZE, CONTEXT, max_batch, step_tokens, max_batch + 1, .caches = caches},
        .kv_blocks = kv_blocks,
        .max_queue = 4,
        .prefix_cache = true,
    };
}

static void engine_finish(void)
{
    troupe_close(engine);
    engine = NULL;
}

TestSuite(window, .fini = engine_finish, .timeout = 120);

static void engine_start(struct limits limits)
{
    engine_finish();
    engine = manual_engine_new(limits);
    cr_assert_eq(troupe_queue_open(engine, &queue, NULL), TROUPE_OK);
    max_held = 0;
}

/* Keeps the first `kept` tokens, and adds others up to `length`. */
static void text_write(struct client *client, uint32_t kept, uint32_t length, int32_t token)
{
    for (client->length = kept; client->length < length;)
        client->tokens[client->length++] = token;
}

static void submit(struct client *client, troupe_request request)
{
    request.size = sizeof request;
    request.user_data = client;
    request.prompt_tokens = client->tokens;
    request.prompt_token_count = client->length;
    client->has_finished = false;
    cr_assert_eq(troupe_submit(queue, &request, NULL, NULL), TROUPE_OK);
}

static void round_run(void)
{
    manual_engine_schedule(engine, clock_now_ns());
    max_held = MAX(max_held, engine->stats.kv_blocks_held);
    manual_engine_work(engine, clock_now_ns());
    for (troupe_event *event; !troupe_next(queue, 0, &event); troupe_event_release(event)) {
        struct client *client = event->user_data;
        const troupe_output *output = event->output;
        for (size_t i = 0; output && output->choice == 0 && i < output->token_count; i++)
            client->tokens[client->length++] = output->tokens[i];
        if (event->error)
            cr_assert_fail("%s", event->error->message);
        client->has_finished = event->kind == TROUPE_EVENT_FINISHED;
        if (client->has_finished)
            client->usage = *event->usage;
    }
}

static void finish_await(const struct client *client)
{
    while (!client->has_finished)
        round_run();
}

/* Returns the cached tokens. */
static uint64_t generate(struct client *client, troupe_request request)
{
    submit(client, request);
    finish_await(client);
    return client->usage.cached_tokens;
}

Test(window, a_long_prompt_runs_in_little_more_than_a_window_with_any_step_size)
{
    static const uint32_t step_sizes[] = {1, 100, 512, 4096, LIMITS_MAX_STEP_TOKENS};
    for (size_t i = 0; i < COUNT_OF(step_sizes); i++) {
        engine_start(limits_of(all_windowed, step_sizes[i], SMALL_POOL));
        text_write(&first, 0, PROMPT, 1);
        generate(&first, (troupe_request){.max_tokens = 500});
        cr_assert_eq(first.usage.output_tokens, 500);
        cr_assert_eq(engine->stats.computed_tokens, PROMPT + 499);
        cr_assert_eq(engine->stats.preemptions, 0);
        uint32_t chunk = MIN(step_sizes[i], (SMALL_POOL - WINDOW_BLOCKS) * BLOCK_SIZE);
        cr_assert_leq(engine->stats.steps, divide_up(PROMPT, chunk) + 500);
    }
}

Test(window, a_roomy_pool_holds_only_a_window_and_a_chunk)
{
    engine_start(limits_of(one_full_in_four, 512, ROOMY_POOL));
    text_write(&first, 0, PROMPT, 1);
    generate(&first, (troupe_request){.max_tokens = 1});
    uint32_t blocks = PROMPT / BLOCK_SIZE + 3 * (WINDOW + 512) / BLOCK_SIZE;
    cr_assert_eq(max_held, divide_up(blocks, 4));
}

Test(window, the_context_is_fitted_to_what_the_windows_need)
{
    struct error error;
    struct limits limits = limits_of(all_windowed, 512, SMALL_POOL);
    cr_assert(options_fit_context(&limits, &(troupe_options){.max_context = CONTEXT}, &error));
    cr_assert_eq(limits.device.max_context, CONTEXT);

    limits = limits_of(one_full_in_four, 512, SMALL_POOL);
    cr_assert_not(options_fit_context(&limits, &(troupe_options){.max_context = CONTEXT}, &error));
    cr_assert(options_fit_context(&limits, &(troupe_options){0}, &error));
    cr_assert_eq(limits.device.max_context, (4 * SMALL_POOL - 3 * WINDOW_BLOCKS) * BLOCK_SIZE);
    engine_start(limits);
    text_write(&first, 0, limits.device.max_context - 100, 1);
    generate(&first, (troupe_request){0});
    cr_assert_eq(first.usage.output_tokens, 100);
}

Test(window, a_short_request_runs_beside_a_long_prefill_and_leaves_it_room_for_chunks)
{
    for (uint32_t length = 100; length <= 800; length += 700) {
        engine_start(limits_of(all_windowed, 4096, SMALL_POOL));
        text_write(&first, 0, PROMPT, 1);
        text_write(&second, 0, length, 2);
        submit(&first, (troupe_request){.max_tokens = 1});
        while (engine->stats.steps < 2)
            round_run();
        submit(&second, (troupe_request){.max_tokens = 20});
        finish_await(&first);
        cr_assert_eq(second.has_finished, length == 100);
        cr_assert_lt(engine->stats.steps, 40);
        finish_await(&second);
    }
}

static void common_hits_expect(struct cache_set caches)
{
    engine_start(limits_of(caches, 2048, ROOMY_POOL));
    text_write(&first, 0, 1000, 1);
    text_write(&first, 1000, 20001, 2);
    cr_assert_eq(generate(&first, (troupe_request){.max_tokens = 32}), 0);

    text_write(&first, first.length, 21001, 3);
    cr_assert_eq(generate(&first, (troupe_request){.max_tokens = 1}), 20032, "the next turn");
    first.length = 20001;
    cr_assert_eq(generate(&first, (troupe_request){.max_tokens = 1}), 20000, "the same prompt");
    text_write(&first, 1000, 20001, 4);
    cr_assert_eq(generate(&first, (troupe_request){.max_tokens = 1}), 992, "the system prompt");
    cr_assert_eq(generate(&first, (troupe_request){.max_tokens = 1, .tenant = "other"}), 0);

    text_write(&first, 0, 20001, 5);
    generate(&first, (troupe_request){.max_tokens = 40, .choices = 8});
    cr_assert_eq(engine->stats.shared_prompt_tokens, 7 * 20000);
}

Test(window, the_common_prefix_hits_are_as_long_as_with_no_window)
{
    common_hits_expect((struct cache_set){1, {WINDOW_WHOLE}});
    common_hits_expect(all_windowed);
    common_hits_expect(one_full_in_four);
}

/* An urgent request takes the only slot from a sequence that is decoding. */
static void preemption_cause(struct limits limits)
{
    limits.device.max_batch = 1;
    engine_start(limits);
    text_write(&first, 0, PROMPT, 1);
    text_write(&second, 0, WINDOW, 2);
    submit(&first, (troupe_request){.max_tokens = 100});
    while (first.length < PROMPT + 20)
        round_run();
    engine->config.costs.recompute_per_token = 1;
    generate(&second, (troupe_request){.max_tokens = 1, .priority = -1000});
    finish_await(&first);
    cr_assert_eq(engine->stats.preemptions, 1);
}

Test(window, a_preempted_sequence_finds_its_window_in_the_prefix_cache)
{
    preemption_cause(limits_of(one_full_in_four, 2048, ROOMY_POOL));
    cr_assert_lt(engine->stats.recomputed_tokens, BLOCK_SIZE);
}

Test(window, swap_takes_only_the_window)
{
    struct limits limits = limits_of(all_windowed, 2048, SMALL_POOL);
    limits.swap_blocks = WINDOW_BLOCKS;
    preemption_cause(limits);
    cr_assert_eq(engine->stats.swapped_blocks, WINDOW_BLOCKS);
    cr_assert_eq(engine->stats.recomputed_tokens, 0);
}
