/* Drafts save steps and change no bit, on the real engine. The simulator explores the orderings. */
#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(speculation);

enum {
    OUTPUT_TOKENS = 120,
    CONTEXT = 160,
    KINDS = 6,
};

/* With these the tiny model mostly says one letter, so drafts are often right and often wrong. */
static const troupe_logit_bias leaning[] = {{'a', 12}, {'b', 9}};
static const troupe_logit_bias forcing = {'a', 100};

#define LEANING(...)                                                                    \
    REQUEST(.prompt = "abaaaaaaaa", .logit_biases = leaning,                            \
            .logit_bias_count = COUNT_OF(leaning), .has_seed = true, .top_logprobs = 2, \
            __VA_ARGS__)
#define FORCED(...) \
    REQUEST(.prompt = "a", .logit_biases = &forcing, .logit_bias_count = 1, __VA_ARGS__)

static void results_compare(const troupe_result *plain, const troupe_result *drafted, size_t index)
{
    cr_assert_eq(plain->usage->output_tokens, drafted->usage->output_tokens, "request %zu", index);
    for (size_t i = 0; i < plain->choice_count; i++) {
        const troupe_output *a = plain->choices[i];
        const troupe_output *b = drafted->choices[i];
        cr_assert(outputs_equal(a, b), "request %zu, choice %zu", index, i);
        cr_assert_arr_eq(a->top_logprobs, b->top_logprobs,
                         a->token_count * a->top_logprob_count * sizeof *a->top_logprobs);
    }
}

static troupe_request request_of_kind(size_t kind)
{
    static const int32_t stop_token = 'b';
    static const char *const stop = "aaaa";
    switch (kind) {
    case 0:
        return LEANING(.temperature = 1); /* to the end of the context */
    case 1:
        return LEANING(.temperature = 1, .max_tokens = OUTPUT_TOKENS, .top_k = 5, .top_p = 0.99F);
    case 2:
        return LEANING(.temperature = 0, .frequency_penalty = 0.02F, .presence_penalty = 0.1F);
    case 3:
        return LEANING(.temperature = 0.9F, .repetition_penalty = 1.05F, .choices = 3);
    case 4:
        return LEANING(.temperature = 1, .min_tokens = 50, .stop_tokens = &stop_token,
                       .stop_token_count = 1);
    default:
        return LEANING(.temperature = 1, .min_tokens = 90, .stop = &stop, .stop_count = 1);
    }
}

static void requests_compare(troupe_options options)
{
    const troupe_result *plain[KINDS];
    options.max_context = CONTEXT;
    uint32_t speculate = options.speculate;
    options.speculate = 0;
    fixture_open(options);
    for (size_t i = 0; i < KINDS; i++)
        plain[i] = generate(request_of_kind(i));
    cr_assert_eq(stat_of("draft_tokens"), 0);

    options.speculate = speculate;
    fixture_open(options);
    for (size_t i = 0; i < KINDS; i++) {
        uint64_t accepted = stat_of("draft_tokens_accepted");
        results_compare(plain[i], generate(request_of_kind(i)), i);
        cr_assert_gt(stat_of("draft_tokens_accepted"), accepted, "request %zu", i);
    }
    cr_assert_gt(stat_of("draft_tokens"), stat_of("draft_tokens_accepted"));
    cr_assert_eq(plain[0]->usage->prompt_tokens + plain[0]->usage->output_tokens, CONTEXT);
}

Test(speculation, no_kind_of_request_changes_by_a_bit)
{
    requests_compare((troupe_options){.speculate = 4});
    requests_compare((troupe_options){.speculate = 16, .step_tokens = 7, .max_batch = 3});
}

Test(speculation, preemption_and_swap_change_no_bit)
{
    troupe_options tight = {.speculate = 6, .block_size = 4, .kv_blocks = CONTEXT / 4};
    requests_compare(tight);
    cr_assert(stat_of("preemptions") > 0 && stat_of("recomputed_tokens") > 0);
    tight.swap_bytes = 1 << 20;
    tight.preempt = "swap";
    requests_compare(tight);
    cr_assert_gt(stat_of("swapped_blocks"), 0);
}

Test(speculation, a_repeat_takes_a_fraction_of_the_steps_and_stops_at_max_tokens)
{
    OPEN(.speculate = 7, .block_size = 4);
    cr_assert_str_eq(generate(FORCED(.max_tokens = 403))->text, letters('a', 403));
    cr_assert_lt(stat_of("steps"), 403 / 6);
    cr_assert_eq(stat_of("draft_tokens_accepted"), stat_of("draft_tokens"));
    cr_assert_eq(stat_of("steps") + stat_of("draft_tokens_accepted"), 403);
}

Test(speculation, a_later_prompt_can_reuse_what_drafts_wrote)
{
    const troupe_result *turns[2];
    for (uint32_t i = 0; i < 2; i++) {
        OPEN(.speculate = 5 * i, .block_size = 4);
        const troupe_output *first =
            generate(LEANING(.temperature = 1, .max_tokens = OUTPUT_TOKENS))->choices[0];
        int32_t prompt[10 + OUTPUT_TOKENS] = {'a', 'b', 'a', 'a', 'a', 'a', 'a', 'a', 'a', 'a'};
        cr_assert_eq(first->token_count, OUTPUT_TOKENS);
        memcpy(prompt + 10, first->tokens, OUTPUT_TOKENS * sizeof *prompt);
        turns[i] = generate(REQUEST(.prompt_tokens = prompt, .prompt_token_count = COUNT_OF(prompt),
                                    .max_tokens = 4, .top_logprobs = 2));
        cr_assert_eq(turns[i]->usage->cached_tokens, 128);
    }
    cr_assert_gt(stat_of("draft_tokens"), stat_of("draft_tokens_accepted"));
    results_compare(turns[0], turns[1], 0);
}

/* Any of four letters: there is always a match, and one guess in four is right. */
Test(speculation, it_backs_off_when_guesses_miss)
{
    static const troupe_logit_bias four[] = {{'a', 100}, {'b', 100}, {'c', 100}, {'d', 100}};
    OPEN(.speculate = 4);
    generate(REQUEST(.prompt = "a", .max_tokens = 1000, .temperature = 5, .has_seed = true,
                     .logit_biases = four, .logit_bias_count = COUNT_OF(four)));
    cr_assert_lt(stat_of("draft_tokens"), 100);
}

Test(speculation, it_backs_off_in_a_large_batch)
{
    OPEN(.speculate = 4);
    generate(FORCED(.max_tokens = 40));
    uint64_t alone = stat_of("draft_tokens");
    generate(FORCED(.max_tokens = 40, .choices = 64));
    cr_assert_gt(alone, 20);
    cr_assert_lt(stat_of("draft_tokens") - alone, 2 * alone);
}

Test(speculation, a_request_whose_masks_ban_tokens_decodes_plainly)
{
    OPEN(.speculate = 4);
    const char *word = letters('a', 60);
    cr_assert_str_eq(generate(REQUEST(.prompt = "a", .one_of = &word, .one_of_count = 1))->text,
                     word);
    cr_assert_eq(stat_of("draft_tokens"), 0);
}

/* The calls' marker is one token, which the model says now and then. */
Test(speculation, a_chat_with_tools_has_drafts_between_its_calls)
{
    static const troupe_logit_bias biases[] = {{'a', 14}, {TINY_MODEL_END_OF_TEXT, 11}, {'}', 8}};
    troupe_options options = {
        sizeof options,
        .chat_template = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
                         "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
                         "<|endoftext|>{{ c.function | tojson }}{% endfor %}{% endfor %}",
    };
    troupe_request request =
        REQUEST(.messages = &(troupe_message){"user", "aaaaaaaa"}, .message_count = 1,
                .tools_json =
                    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"strict\": true}}]",
                .logit_biases = biases, .logit_bias_count = COUNT_OF(biases), .has_seed = true,
                .temperature = 1, .frequency_penalty = 0.002F, .top_logprobs = 2, .choices = 4);
    fixture_open(options);
    const troupe_result *plain = generate(request);
    options.speculate = 4;
    fixture_open(options);
    results_compare(plain, generate(request), 0);
    cr_assert_gt(stat_of("draft_tokens_accepted"), 0);
    size_t call_count = 0;
    for (size_t i = 0; i < plain->choice_count; i++)
        call_count += plain->choices[i]->tool_call_count;
    cr_assert_gt(call_count, 4);
}
