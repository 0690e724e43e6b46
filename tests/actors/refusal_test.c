/* Bad options and bad requests: one clear error each, and nothing lost. */
#include <math.h>

#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(refusal);

Test(refusal, each_bad_option_is_named_with_its_flag)
{
    const struct {
        troupe_options options;
        const char *field;
        const char *words;
    } cases[] = {
        {{.dtype = "int3"}, "dtype", "--dtype"},
        {{.preempt = "drop"}, "preempt", "--preempt"},
        {{.preempt = "swap"}, "preempt", "--swap-memory"},
        {{.block_size = 24}, "block_size", "power of two"},
        {{.block_size = 512}, "block_size", "--block-size"},
        {{.max_batch = 5000}, "max_batch", "--max-batch"},
        {{.speculate = 17}, "speculate", "--speculate is 17; the most is 16"},
        {{.max_context = 1}, "max_context", "at least 2"},
        {{.max_context = 2049}, "max_context", "ends at 2048"},
        {{.memory_fraction = NAN}, "memory_fraction", "--memory-fraction"},
        {{.kv_blocks = 8, .kv_bytes = 1 << 20}, "kv_bytes", "not both"},
        {{.kv_bytes = 10}, "kv_bytes", "one KV block"},
        {{.swap_bytes = 10}, "swap_bytes", "one KV block"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_options options = fixture_options(cases[i].options);
        troupe_error *error;
        cr_assert_eq(troupe_open(&options, &fixture.engine, &error), TROUPE_INVALID, "case %zu", i);
        cr_assert_null(fixture.engine);
        error_expect(error, TROUPE_INVALID, cases[i].field, cases[i].words);
    }
    fixture_close();
}

Test(refusal, a_context_that_the_pool_cannot_hold_is_refused_if_asked_for_and_cut_if_not)
{
    troupe_options options = fixture_options((troupe_options){.kv_blocks = 4, .max_context = 65});
    troupe_error *error;
    troupe_open(&options, &fixture.engine, &error);
    error_expect(error, TROUPE_NO_MEMORY, "max_context", "the KV pool holds 64 tokens");
    OPEN(.kv_blocks = 4);
    cr_assert_eq(troupe_engine_info(fixture.engine)->max_context, 64);
}

static bool progress_cancel(void *calls, const char *phase, uint64_t done, uint64_t total)
{
    cr_assert(phase && done <= total);
    return ++*(int *)calls < 2;
}

Test(refusal, the_progress_callback_can_cancel_an_open)
{
    int calls = 0;
    troupe_options options =
        fixture_options((troupe_options){.progress = progress_cancel, .callback_context = &calls});
    cr_assert_eq(troupe_open(&options, &fixture.engine, NULL), TROUPE_CANCELLED);
    cr_assert_eq(calls, 2);
    fixture_close();
}

#define ASK(...) REQUEST(.prompt = "a", __VA_ARGS__)

Test(refusal, each_bad_field_is_named_at_submit_and_takes_no_place_in_the_queue)
{
    const int32_t beyond[] = {TINY_MODEL_TOKENS};
    const troupe_logit_bias twice[] = {{1, 1}, {1, 2}};
    const char *const stops[] = {"", "\xFF", NULL, letters('a', TROUPE_MAX_STOP_BYTES + 1)};
    const struct {
        troupe_request request;
        const char *field;
    } cases[] = {
        {{.prompt = "a"}, "size"},
        {REQUEST(), "prompt"},
        {ASK(.messages_json = "[]"), "prompt"},
        {ASK(.tools_json = "[]"), "tools_json"},
        {REQUEST(.prompt_tokens = beyond, .prompt_token_count = 1), "prompt_tokens"},
        {REQUEST(.prompt_tokens = (int32_t[]){-1}, .prompt_token_count = 1), "prompt_tokens"},
        {ASK(.prompt_size = SIZE_MAX), "prompt_size"},
        {REQUEST(.messages = &(troupe_message){NULL, "a"}, .message_count = 1), "messages"},
        {ASK(.stop = stops + 3, .stop_count = 1), "stop"},
        {ASK(.temperature = -1), "temperature"},
        {ASK(.temperature = NAN), "temperature"},
        {ASK(.top_p = 1.5F), "top_p"},
        {ASK(.min_p = -0.1F), "min_p"},
        {ASK(.presence_penalty = 3), "presence_penalty"},
        {ASK(.frequency_penalty = INFINITY), "frequency_penalty"},
        {ASK(.repetition_penalty = -1), "repetition_penalty"},
        {ASK(.choices = TROUPE_MAX_CHOICES + 1), "choices"},
        {ASK(.top_logprobs = TROUPE_MAX_TOP_LOGPROBS + 1), "top_logprobs"},
        {ASK(.min_tokens = 3, .max_tokens = 2), "min_tokens"},
        {ASK(.stop_count = 1), "stop"},
        {ASK(.stop = stops, .stop_count = 1), "stop"},
        {ASK(.stop = stops + 1, .stop_count = 1), "stop"},
        {ASK(.stop = stops + 2, .stop_count = 1), "stop"},
        {ASK(.stop_tokens = beyond, .stop_token_count = 1), "stop_tokens"},
        {ASK(.logit_biases = twice, .logit_bias_count = 2), "logit_biases"},
        {ASK(.logit_biases = &(troupe_logit_bias){1, 101}, .logit_bias_count = 1), "logit_biases"},
        {ASK(.logit_biases = &(troupe_logit_bias){999, 1}, .logit_bias_count = 1), "logit_biases"},
    };
    OPEN(.max_queue = 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_error *error;
        troupe_id id = 7;
        cr_assert_eq(troupe_submit(fixture.queue, &cases[i].request, &id, &error), TROUPE_INVALID,
                     "case %zu", i);
        cr_assert_eq(id, 0);
        error_expect(error, TROUPE_INVALID, cases[i].field, "");
    }
    cr_assert_eq(generate(ASK(.max_tokens = 1))->usage->output_tokens, 1);
    fixture_close();
}

Test(refusal, a_shorter_struct_is_refused_with_advice_to_rebuild)
{
    OPEN();
    troupe_request request = {.size = offsetof(troupe_request, tenant), .prompt = "a"};
    troupe_error *error;
    troupe_submit(fixture.queue, &request, NULL, &error);
    error_expect(error, TROUPE_UNSUPPORTED, NULL, "Rebuild");

    troupe_options options = {.size = offsetof(troupe_options, allocator), .model = "a"};
    troupe_engine *engine;
    troupe_open(&options, &engine, &error);
    error_expect(error, TROUPE_UNSUPPORTED, NULL, "sizeof(troupe_options)");
}

Test(refusal, a_longer_struct_works_only_if_its_padding_is_zero)
{
    struct {
        troupe_request known;
        uint64_t padding;
    } request = {{.size = sizeof request, .prompt = "a", .max_tokens = 1}, 0};
    OPEN();
    cr_assert_eq(troupe_submit(fixture.queue, &request.known, NULL, NULL), TROUPE_OK);
    request.padding = 1;
    cr_assert_eq(troupe_submit(fixture.queue, &request.known, NULL, NULL), TROUPE_UNSUPPORTED);
}

Test(refusal, null_handles_are_errors)
{
    troupe_event *event;
    troupe_result *result;
    cr_assert_eq(troupe_open(NULL, &fixture.engine, NULL), TROUPE_INVALID);
    cr_assert_eq(troupe_submit(NULL, &REQUEST(), NULL, NULL), TROUPE_INVALID);
    cr_assert_eq(troupe_next(NULL, 0, &event), TROUPE_INVALID);
    cr_assert_eq(troupe_generate(NULL, &REQUEST(), &result, NULL), TROUPE_INVALID);
    cr_assert_eq(troupe_health(NULL, NULL), TROUPE_INVALID);
    OPEN();
    cr_assert_eq(troupe_submit(fixture.queue, NULL, NULL, NULL), TROUPE_INVALID);
}

Test(refusal, a_prompt_that_can_never_fit_finishes_unstarted_naming_the_limit_and_its_flag)
{
    const struct {
        troupe_options options;
        const char *limit;
        const char *remedy;
    } cases[] = {
        {{.max_context = 100}, "holds 100", "raise --max-context"},
        {{.kv_blocks = 2}, "holds 32", "--kv-memory"},
        {{0}, "holds 2048", "the model's own limit"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture_open(cases[i].options);
        size_t context = troupe_engine_info(fixture.engine)->max_context;
        submit(REQUEST(.prompt = letters('a', context)));
        troupe_event *event = next();
        cr_assert(event->kind == TROUPE_EVENT_FINISHED && event->error);
        cr_assert_eq(event->error->status, TROUPE_TOO_LONG);
        cr_assert(strstr(event->error->message, cases[i].limit) &&
                      strstr(event->error->message, cases[i].remedy),
                  "%s", event->error->message);
        troupe_event_release(event);

        const troupe_result *longest =
            generate(REQUEST(.prompt = letters('a', context - 1), .ignore_eos = true));
        cr_assert_eq(longest->usage->output_tokens, 1);
        cr_assert_eq(longest->choices[0]->finish_reason, TROUPE_FINISH_LENGTH);
    }
}

Test(refusal, a_huge_text_is_refused_without_being_encoded_to_its_end)
{
    static char text[8 << 20];
    OPEN();
    for (size_t size = 100000; size < sizeof text; size *= 80) {
        for (size_t i = 0; i < size; i++)
            text[i] = i % 5 ? 'a' : ' ';
        troupe_result *result;
        troupe_error *error;
        troupe_generate(fixture.engine, &REQUEST(.prompt = text), &result, &error);
        error_expect(error, TROUPE_TOO_LONG, "prompt",
                     "has over 67584 tokens, but the context holds 2048");
    }
}

Test(refusal, an_empty_prompt_is_an_error)
{
    OPEN();
    troupe_result *result;
    troupe_error *error;
    troupe_generate(fixture.engine, &REQUEST(.prompt = ""), &result, &error);
    error_expect(error, TROUPE_INVALID, "prompt", "empty");
    troupe_generate(fixture.engine, &REQUEST(.prompt_tokens = (int32_t[]){0}), &result, &error);
    error_expect(error, TROUPE_INVALID, "prompt", "empty");
    fixture_close();
}
