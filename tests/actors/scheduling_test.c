/* Who runs when, and what is reused, on the real engine. The simulator explores the orderings. */
#include <unistd.h>

#include "actors/scheduler/policy/swap_or_recompute.h"
#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(scheduling);

Test(scheduling, swap_is_chosen_where_it_is_the_cheaper)
{
    struct resume_costs costs = {
        .swap_per_token = 65e-6, .recompute_per_token = 43e-6, .recompute_per_token_pair = 1e-9};
    struct cache_layout whole = {16, 1, {{UINT32_MAX}}};
    cr_assert_not(swap_is_cheaper(&costs, &whole, 8000));
    cr_assert(swap_is_cheaper(&costs, &whole, 30000));
    /* With a window, swap copies less, but recomputing still starts from the first token. */
    struct cache_layout window = {16, 1, {{4095}}};
    cr_assert_not(swap_is_cheaper(&costs, &window, 4000));
    cr_assert(swap_is_cheaper(&costs, &window, 8000));
}

Test(scheduling, a_short_prompt_does_not_wait_for_a_long_prefill_or_its_scoring)
{
    static const int32_t long_prompt[(1 << 16) - 1];
    fixture.folder = tiny_model_create((struct tiny_model){.context = 1 << 16});
    for (int scored = 0; scored < 2; scored++) {
        OPEN(.step_tokens = 4);
        submit(REQUEST(.prompt_tokens = long_prompt, .prompt_token_count = COUNT_OF(long_prompt),
                       .prompt_logprobs = scored));
        troupe_id brief =
            submit(REQUEST(.prompt = "brief", .max_tokens = 1, .prompt_logprobs = scored));
        cr_assert_eq(next_ending().id, brief);
        cr_assert_lt(stat_of("computed_tokens"), COUNT_OF(long_prompt) / 2);
    }
}

static void more_tokens_await(uint64_t count)
{
    for (uint64_t goal = stat_of("output_tokens") + count; stat_of("output_tokens") < goal;)
        usleep(100);
}

Test(scheduling, an_urgent_request_displaces_a_running_one_and_a_lazy_one_does_not)
{
    fixture.folder = tiny_model_create((struct tiny_model){.context = 1 << 16});
    OPEN(.max_batch = 1);
    troupe_id endless = submit(REQUEST(.prompt = "x", .ignore_eos = true));
    more_tokens_await(1);
    troupe_id lazy = submit(REQUEST(.prompt = "a", .max_tokens = 1, .priority = 1));
    troupe_id urgent = submit(REQUEST(.prompt = "a", .max_tokens = 1, .priority = -1000));
    cr_assert_eq(next_ending().id, urgent);
    more_tokens_await(8);
    cr_assert_eq(stat_of("preemptions"), 1);
    cr_assert_eq(stat_of("requests_finished"), 1);

    /* The events of different requests come in any order. */
    troupe_cancel(fixture.engine, endless);
    for (int i = 0; i < 2; i++) {
        struct ending ending = next_ending();
        cr_assert_eq(ending.status, ending.id == lazy ? TROUPE_OK : TROUPE_CANCELLED);
    }
}

Test(scheduling, requests_with_no_limit_run_side_by_side_and_end_with_length)
{
    OPEN(.kv_blocks = 16, .no_prefix_cache = true);
    const troupe_result *result =
        generate(REQUEST(.prompt = "a", .ignore_eos = true, .choices = 4));
    cr_assert_eq(result->usage->output_tokens, 4 * 255);
    cr_assert_eq(result->choices[3]->finish_reason, TROUPE_FINISH_LENGTH);
    cr_assert(outputs_equal(result->choices[0], result->choices[3]));
    /* Each alone needs the whole pool, so they could only be preempted if they ran together. */
    cr_assert_geq(stat_of("preemptions"), 3);
    cr_assert_gt(stat_of("recomputed_tokens"), 0);
}

Test(scheduling, a_victim_that_swap_cannot_hold_is_recomputed)
{
    OPEN();
    troupe_request request =
        REQUEST(.prompt = "a", .max_tokens = 250, .ignore_eos = true, .choices = 4,
                .temperature = 1, .has_seed = true, .frequency_penalty = 0.5F);
    const troupe_result *roomy = generate(request);
    uint64_t block_bytes = 16 * troupe_engine_info(fixture.engine)->kv_token_bytes;
    OPEN(.kv_blocks = 16, .swap_bytes = 5 * block_bytes, .preempt = "swap",
         .no_prefix_cache = true);
    const troupe_result *tight = generate(request);
    for (size_t i = 0; i < 4; i++)
        cr_assert(outputs_equal(roomy->choices[i], tight->choices[i]));
    cr_assert(stat_of("swapped_blocks") > 0 && stat_of("recomputed_tokens") > 0);
}

Test(scheduling, choices_compute_their_prompt_once_even_with_the_cache_off)
{
    OPEN(.no_prefix_cache = true, .kv_blocks = 80);
    generate(
        REQUEST(.prompt = letters('a', 1001), .max_tokens = 8, .ignore_eos = true, .choices = 8));
    cr_assert_eq(stat_of("shared_prompt_tokens"), 7 * 992);
    cr_assert_eq(stat_of("computed_tokens"), 992 + 8 * (9 + 7));
    /* Also when the first choice has ended before the others start; but not across requests. */
    generate(REQUEST(.prompt = letters('a', 1001), .max_tokens = 1, .choices = 8));
    cr_assert_eq(stat_of("shared_prompt_tokens"), 2 * 7 * 992);
    cr_assert_eq(stat_of("prefix_hit_tokens"), 0);
}

Test(scheduling, a_chats_next_turn_reuses_the_last_one_under_the_same_salt_only)
{
    OPEN();
    troupe_message chat[] = {{"user", letters('q', 100)}, {"assistant", NULL}, {"user", "And?"}};
    troupe_request request =
        REQUEST(.messages = chat, .message_count = 1, .max_tokens = 64, .cache_salt = "tenant",
                .logit_biases = &(troupe_logit_bias){'z', 100}, .logit_bias_count = 1);
    const troupe_result *first = generate(request);
    cr_assert_eq(first->usage->cached_tokens, 0);

    chat[1].content = first->text;
    request.message_count = 3;
    const troupe_result *warm = generate(request);
    cr_assert_eq(warm->usage->cached_tokens, (first->usage->prompt_tokens + 63) / 16 * 16);
    request.cache_salt = "stranger";
    const troupe_result *cold = generate(request);
    cr_assert_eq(cold->usage->cached_tokens, 0);
    cr_assert(outputs_equal(warm->choices[0], cold->choices[0]));
}
