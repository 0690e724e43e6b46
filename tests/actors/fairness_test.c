/* One request, list or tenant cannot take the engine from another. The actors take turns on one
 * thread, by a made-up clock, so every figure is the same in every run. */
#include <criterion/criterion.h>

#include "actors/scheduler/policy/token_demand.h"
#include "tests/support/manual_engine.h"

enum {
    CONTEXT = 1 << 15,
};

/* What one request, or all that name it, has been given. */
struct client {
    uint64_t tokens;
    uint32_t finished;
    troupe_status status; /* of the last to finish */
};

static troupe_engine *engine;
static troupe_queue *queue;
static uint64_t now_ns = NS_PER_S;
static struct client hog;
static struct client neighbour;
static const int32_t prompt[CONTEXT];

static uint64_t clock_read(void *context)
{
    (void)context;
    return now_ns++;
}

static void engine_open(uint32_t max_batch, uint32_t step_tokens, uint32_t kv_blocks)
{
    engine = manual_engine_new((struct limits){
        {.block_size = 16,
         .max_context = MIN(CONTEXT, 16 * kv_blocks),
         .max_batch = max_batch,
         .step_tokens = step_tokens,
         .max_samples = max_batch + 1},
        .kv_blocks = kv_blocks,
        .max_queue = 2048,
    });
    engine->now_ns = clock_read;
    cr_assert_eq(troupe_queue_open(engine, &queue, NULL), TROUPE_OK);
}

/* Each round takes a millisecond, and runs up to two steps. */
static void rounds_run(uint32_t count)
{
    while (count-- > 0) {
        now_ns += NS_PER_MS;
        manual_engine_schedule(engine, now_ns);
        manual_engine_work(engine, now_ns);
        for (troupe_event *event; troupe_next(queue, 0, &event) == TROUPE_OK;
             troupe_event_release(event)) {
            struct client *client = event->user_data;
            client->tokens += event->output ? event->output->token_count : 0;
            client->finished += event->kind == TROUPE_EVENT_FINISHED;
            client->status = event->error ? event->error->status : TROUPE_OK;
        }
    }
}

static void engine_finish(void)
{
    engine_cancel_requests(engine, NULL);
    while (queue->in_flight > 0)
        rounds_run(1);
    troupe_close(engine);
}

TestSuite(fairness, .fini = engine_finish, .timeout = 120);

#define ASK(client, tokens, ...)                                                  \
    ((troupe_request){sizeof(troupe_request), &(client), .prompt_tokens = prompt, \
                      .prompt_token_count = (tokens), __VA_ARGS__})

static troupe_id submit(troupe_request request, uint32_t copies)
{
    troupe_id id = 0;
    while (copies-- > 0)
        cr_assert_eq(troupe_submit(queue, &request, &id, NULL), TROUPE_OK);
    return id;
}

static void list_submit(troupe_request request, uint32_t count)
{
    troupe_list_item item = {request.user_data, .prompt_tokens = prompt,
                             .prompt_token_count = request.prompt_token_count};
    request.user_data = NULL;
    request.prompt_tokens = NULL;
    troupe_list *list;
    cr_assert_eq(troupe_list_open(engine, &request, &list, NULL), TROUPE_OK);
    while (count-- > 0)
        cr_assert_eq(troupe_list_submit(queue, list, &item, NULL, NULL), TROUPE_OK);
    troupe_list_release(list);
}

static void neighbour_await(uint32_t most_rounds)
{
    for (uint32_t round = 0; !neighbour.finished; round++) {
        cr_assert_lt(round, most_rounds, "the neighbour has not finished");
        rounds_run(1);
    }
    cr_assert_eq(neighbour.status, TROUPE_OK);
}

/* In the steady state, both get the same number of tokens, and nobody is preempted. */
static void equal_rates_expect(void)
{
    rounds_run(50);
    uint64_t preemptions = engine->stats.preemptions;
    hog.tokens = neighbour.tokens = 0;
    rounds_run(100);
    cr_assert(hog.tokens > 0 && hog.tokens == neighbour.tokens, "%d and %d tokens", (int)hog.tokens,
              (int)neighbour.tokens);
    cr_assert_eq(engine->stats.preemptions, preemptions);
}

/* ---- Slots ---- */

Test(fairness, a_request_gets_a_slot_from_another_requests_choices)
{
    engine_open(8, 64, 1 << 14);
    submit(ASK(hog, 4, .choices = 128), 1);
    rounds_run(10);
    submit(ASK(neighbour, 4, .max_tokens = 4), 1);
    neighbour_await(15);
    cr_assert_eq(engine->stats.preemptions, 1);
}

Test(fairness, a_request_gets_a_slot_from_any_number_of_lists)
{
    engine_open(16, 64, 1 << 14);
    for (int i = 0; i < 15; i++)
        list_submit(ASK(hog, 4), 4);
    rounds_run(10);
    submit(ASK(neighbour, 4, .max_tokens = 4), 1);
    neighbour_await(15);
}

Test(fairness, a_list_and_many_choices_get_equal_slots)
{
    engine_open(8, 64, 1 << 14);
    list_submit(ASK(hog, 4, .choices = 8), 200);
    rounds_run(10);
    submit(ASK(neighbour, 4, .choices = 6), 1);
    equal_rates_expect();
}

Test(fairness, tenants_get_equal_slots_however_many_requests_they_have)
{
    engine_open(8, 64, 1 << 14);
    submit(ASK(hog, 4, .tenant = "hog"), 500);
    rounds_run(10);
    submit(ASK(neighbour, 4, .tenant = "neighbour"), 6);
    equal_rates_expect();
}

Test(fairness, a_tenants_own_list_is_preempted_while_another_tenant_is_next)
{
    engine_open(7, 64, 1 << 14);
    list_submit(ASK(hog, 4, .tenant = "first"), 20);
    rounds_run(10);
    list_submit(ASK(hog, 4, .tenant = "second"), 20);
    rounds_run(50);
    submit(ASK(neighbour, 4, .max_tokens = 4, .tenant = "first"), 1);
    neighbour_await(20);
}

Test(fairness, a_request_gets_blocks_from_choices_that_fill_the_pool_and_keeps_them)
{
    engine_open(64, 256, 128);
    submit(ASK(hog, 4, .choices = 128), 1);
    rounds_run(100);
    uint64_t recomputed = engine->stats.recomputed_tokens;
    submit(ASK(neighbour, 1000, .max_tokens = 100), 1);
    neighbour_await(200);
    cr_assert_eq(hog.finished, 0);
    cr_assert_lt(engine->stats.recomputed_tokens - recomputed, 1000);
}

Test(fairness, short_prompts_are_backfilled_past_any_number_that_wait_for_the_whole_pool)
{
    engine_open(8, 256, 128);
    submit(ASK(hog, 400), 1);
    rounds_run(10);
    submit(ASK(hog, 2020), 500);
    rounds_run(10);
    submit(ASK(neighbour, 4, .max_tokens = 4), 1);
    neighbour_await(10);
    cr_assert_eq(engine->stats.preemptions, 0);
}

Test(fairness, backfilled_sequences_do_not_delay_a_long_prompt)
{
    engine_open(8, 256, 128);
    submit(ASK(hog, 400, .max_tokens = 100), 1);
    rounds_run(10);
    submit(ASK(neighbour, 2020, .max_tokens = 1), 1);
    submit(ASK(hog, 4), 100);
    while (!hog.finished)
        rounds_run(1);
    cr_assert_gt(hog.tokens, 200);
    neighbour_await(15);
}

Test(fairness, a_short_request_runs_while_a_prompt_as_long_as_the_pool_is_computed)
{
    engine_open(8, 64, 1024);
    submit(ASK(hog, 16380, .max_tokens = 1), 1);
    rounds_run(10);
    submit(ASK(neighbour, 40, .max_tokens = 4), 1);
    neighbour_await(10);
    cr_assert(hog.finished == 0 && engine->stats.preemptions == 0);
}

Test(fairness, those_that_run_in_a_long_prompts_blocks_give_them_back)
{
    engine_open(8, 64, 1024);
    submit(ASK(neighbour, 15800, .max_tokens = 1), 1);
    rounds_run(10);
    submit(ASK(hog, 1000, .tenant = "hog"), 1);
    neighbour_await(200);
    cr_assert(hog.tokens > 0 && engine->stats.preemptions == 1);
    cr_assert_lt(engine->stats.recomputed_tokens, 2000);
}

Test(fairness, two_long_prompts_are_not_admitted_to_the_same_blocks)
{
    engine_open(8, 64, 1024);
    submit(ASK(hog, 10000, .max_tokens = 1), 1);
    submit(ASK(neighbour, 10000, .max_tokens = 1), 1);
    neighbour_await(1000);
    cr_assert_eq(engine->stats.preemptions, 0);
}

Test(fairness, with_one_slot_a_list_takes_turns_with_a_later_request)
{
    engine_open(1, 64, 1 << 14);
    list_submit(ASK(hog, 4, .max_tokens = 10), 100);
    submit(ASK(neighbour, 4, .max_tokens = 10), 1);
    neighbour_await(1000);
    cr_assert_eq(hog.finished, 1);
}

Test(fairness, with_one_slot_tenants_take_turns)
{
    engine_open(1, 64, 1 << 14);
    submit(ASK(hog, 4, .max_tokens = 10, .tenant = "hog"), 100);
    submit(ASK(neighbour, 4, .max_tokens = 10), 1);
    neighbour_await(1000);
    cr_assert_eq(hog.finished, 1);
}

Test(fairness, a_few_choices_or_urgent_ones_run_together_ahead_of_later_requests)
{
    engine_open(32, 64, 1 << 14);
    submit(ASK(neighbour, 4, .choices = 4), 1);
    submit(ASK(neighbour, 4, .choices = 12, .priority = -1), 1);
    rounds_run(10);
    submit(ASK(hog, 4), 64);
    equal_rates_expect();
    cr_assert_eq(engine->stats.preemptions, 0);
}

Test(fairness, only_sequences_with_slots_have_room_for_a_whole_context)
{
    engine_open(8, 64, 1 << 14);
    for (int32_t priority = 100; priority > 0; priority--) {
        submit(ASK(hog, 4, .priority = priority), 1);
        rounds_run(3);
    }
    cr_assert_gt(engine->stats.preemptions, 50);
    uint32_t histories = 0;
    for (uint32_t index = 0; index < engine->config.limits.max_queue; index++) {
        const struct request_state *state = engine->wiring.scheduler.table.requests[index];
        histories += state && state->sequences[0].history;
    }
    cr_assert_eq(histories, 8);
}

/* ---- Step tokens ---- */

static void given_expect(void (*share)(struct token_demand *, uint32_t), const uint32_t wanted[3],
                         uint32_t budget, const uint32_t expected[3])
{
    struct token_demand demands[3] = {
        {wanted[0], .virtual_arrival_ns = 1, .next = &demands[1]},
        {wanted[1], .virtual_arrival_ns = 2, .next = &demands[2]},
        {wanted[2], .virtual_arrival_ns = 3},
    };
    share(demands, budget);
    for (size_t i = 0; i < 3; i++)
        cr_assert_eq(demands[i].given, expected[i], "demand %zu got %u", i, demands[i].given);
}

#define THREE(...) ((uint32_t[]){__VA_ARGS__})

Test(token_demand, tenants_get_equal_tokens_and_none_is_wasted)
{
    given_expect(token_demands_split_equally, THREE(5000, 4000, 3000), 99, THREE(33, 33, 33));
    given_expect(token_demands_split_equally, THREE(5000, 10, 3000), 100, THREE(45, 10, 45));
    given_expect(token_demands_split_equally, THREE(5, 5, 5), 2, THREE(1, 1, 0));
    given_expect(token_demands_split_equally, THREE(7, 0, 9), 100, THREE(7, 0, 9));
}

Test(token_demand, flows_get_half_by_turn_and_half_by_shortness)
{
    given_expect(token_demands_split_by_turn_and_size, THREE(5000, 4000, 20), 100,
                 THREE(50, 30, 20));
    given_expect(token_demands_split_by_turn_and_size, THREE(500, 500, 500), 100, THREE(100, 0, 0));
    given_expect(token_demands_split_by_turn_and_size, THREE(5000, 9, 9), 1, THREE(1, 0, 0));
    given_expect(token_demands_split_by_turn_and_size, THREE(7, 0, 9), 100, THREE(7, 0, 9));
}

/* Runs until the neighbour has finished, and fails if it got under a `part`th of the tokens. */
static void token_share_expect(troupe_request request, uint32_t part, void (*refill)(void))
{
    uint64_t before = engine->stats.computed_tokens;
    submit(request, 1);
    while (!neighbour.finished) {
        cr_assert_leq(engine->stats.computed_tokens - before, part * request.prompt_token_count);
        rounds_run(1);
        if (refill)
            refill();
    }
}

Test(fairness, decoding_gets_a_token_in_every_step_beside_a_prefill)
{
    engine_open(2, 64, 1 << 14);
    submit(ASK(hog, CONTEXT - 1), 1);
    submit(ASK(neighbour, 1), 1);
    rounds_run(100);
    cr_assert_eq(hog.tokens, 0);
    cr_assert_geq(neighbour.tokens + DEVICE_STEPS_IN_FLIGHT, engine->stats.steps);
}

Test(fairness, prompts_of_one_length_are_computed_in_order)
{
    engine_open(8, 64, 1 << 14);
    submit(ASK(neighbour, 2000, .max_tokens = 1), 1);
    submit(ASK(hog, 2000, .max_tokens = 1), 7);
    neighbour_await(1000);
    cr_assert_lt(engine->stats.computed_tokens, 2500);
}

Test(fairness, a_list_of_shorter_prompts_counts_as_their_sum)
{
    engine_open(64, 64, 1 << 14);
    list_submit(ASK(hog, 3900, .max_tokens = 1), 500);
    rounds_run(10);
    token_share_expect(ASK(neighbour, 4000, .max_tokens = 1), 2, NULL);
}

Test(fairness, a_tenants_long_prompt_gets_half_beside_another_tenants_short_ones)
{
    engine_open(64, 256, 1 << 14);
    submit(ASK(hog, 500, .max_tokens = 1, .tenant = "hog"), 1000);
    rounds_run(10);
    token_share_expect(ASK(neighbour, 20000, .max_tokens = 1), 3, NULL);
}

static void short_prompts_refill(void)
{
    for (; hog.finished > 0; hog.finished--)
        submit(ASK(hog, 200, .max_tokens = 1), 1);
}

/* Six flows take turns at half of the tokens. */
Test(fairness, a_prompt_gets_its_turns_between_a_longer_older_one_and_shorter_newer_ones)
{
    engine_open(64, 64, 1 << 14);
    submit(ASK(hog, CONTEXT - 1, .max_tokens = 1), 1);
    submit(ASK(hog, 200, .max_tokens = 1), 4);
    token_share_expect(ASK(neighbour, 2000, .max_tokens = 1), 12, short_prompts_refill);
}

/* ---- Timeouts ---- */

Test(fairness, a_timeout_from_the_start_does_not_count_the_wait_for_a_slot)
{
    engine_open(1, 64, 1 << 14);
    troupe_id first = submit(ASK(hog, 4), 1);
    submit(ASK(hog, 4, .timeout_ms = 50), 1);
    submit(ASK(neighbour, 4, .timeout_ms = 50, .timeout_from_start = true), 1);
    rounds_run(200);
    cr_assert(hog.finished == 1 && neighbour.finished == 0);
    troupe_cancel(engine, first);
    rounds_run(45);
    cr_assert(neighbour.tokens > 0 && neighbour.finished == 0);
    rounds_run(20);
    cr_assert(neighbour.finished == 1 && neighbour.status == TROUPE_TIMEOUT);
}

Test(fairness, a_lists_timeout_counts_from_its_opening)
{
    engine_open(1, 64, 1 << 14);
    troupe_list *list;
    troupe_list_open(engine, &(troupe_request){sizeof(troupe_request), .timeout_ms = 50}, &list,
                     NULL);
    rounds_run(60);
    troupe_list_item item = {&hog, .prompt_tokens = prompt, .prompt_token_count = 4};
    cr_assert_eq(troupe_list_submit(queue, list, &item, NULL, NULL), TROUPE_OK);
    troupe_list_release(list);
    rounds_run(3);
    cr_assert(hog.finished == 1 && hog.status == TROUPE_TIMEOUT);
    cr_assert_eq(engine->stats.prompt_tokens, 0);
}
