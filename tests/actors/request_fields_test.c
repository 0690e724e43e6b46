/* Fields that shape a request's prompt or grammar, and what an engine reports about a request. */
#include <jansson.h>

#include "actors/messages/request.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"
#include "tests/actors/fixture.h"

ENGINE_SUITE(request_fields);

#define CHAT .messages = &(troupe_message){"user", "u"}, .message_count = 1
#define TOOLS CHAT, .tools_json = "[]"
#define NAMES(field, count, ...) \
    .field = (const char *[]){__VA_ARGS__}, .count = COUNT_OF(((const char *[]){__VA_ARGS__}))
#define ALLOWED(...) NAMES(allowed_tools, allowed_tool_count, __VA_ARGS__)
#define ONE_OF(...) NAMES(one_of, one_of_count, __VA_ARGS__)

Test(request_fields, a_truncated_prompt_is_served_and_tokenized_as_its_end_alone)
{
    OPEN(.max_context = 64);
    static char text[100000];
    static int32_t tokens[sizeof text - 1];
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        text[i] = (char)(tokens[i] = 'a' + (int32_t)(i % 23));
    const char *end = text + COUNT_OF(tokens) - 9;
    const troupe_output *expected = generate(REQUEST(.prompt = end, .max_tokens = 8))->choices[0];
    troupe_request requests[] = {
        REQUEST(.prompt = text),
        REQUEST(.prompt_tokens = tokens, .prompt_token_count = COUNT_OF(tokens)),
    };
    for (troupe_request *request = requests; request < requests + COUNT_OF(requests); request++) {
        troupe_result *result;
        troupe_error *error;
        troupe_generate(fixture.engine, request, &result, &error);
        error_expect(error, TROUPE_TOO_LONG, "prompt", "prompt is too long");
        request->max_tokens = 8;
        request->truncate_prompt_tokens = 9;
        cr_expect(outputs_equal(generate(*request)->choices[0], expected));

        troupe_prompt *prompt;
        cr_assert_eq(
            troupe_tokenize(troupe_engine_tokenizer(fixture.engine), request, &prompt, NULL),
            TROUPE_OK);
        cr_expect(prompt->token_count == 9 && strcmp(prompt->text, end) == 0);
        troupe_prompt_release(prompt);
    }
    fixture_close();
}

Test(request_fields, bad_ones_are_refused_by_name)
{
    OPEN();
    const struct {
        troupe_request request;
        const char *field;
        const char *words;
    } cases[] = {
        {REQUEST(CHAT, .regex = "a", .json_schema = "{}"), "regex", "only one of"},
        {REQUEST(CHAT, .regex = "a", ONE_OF("a")), "regex", "only one of"},
        {REQUEST(CHAT, .regex = "\xFF"), "regex", "UTF-8"},
        {REQUEST(TOOLS, .allowed_tool_count = 1), "allowed_tools", "is NULL"},
        {REQUEST(TOOLS, ALLOWED("f", NULL)), "allowed_tools", "tool 1 is empty"},
        {REQUEST(CHAT, ALLOWED("f")), "allowed_tools", "of the request's tools"},
        {REQUEST(CHAT, .reasoning_effort = ""), "reasoning_effort", "must be a word"},
        {REQUEST(.prompt = "a", .reasoning_effort = "low"), "reasoning_effort", "need messages"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        troupe_error *error;
        troupe_submit(fixture.queue, &cases[i].request, NULL, &error);
        error_expect(error, TROUPE_INVALID, cases[i].field, cases[i].words);
    }
    fixture_close();
}

Test(request_fields, requests_for_different_grammars_have_different_digests)
{
    const troupe_request requests[] = {
        {0},
        {.regex = "a"},
        {.regex = "b"},
        {.json_schema = "a"},
        {ALLOWED("a")},
        {ONE_OF("a")},
        {ALLOWED("a", "b")},
        {ALLOWED("ab")},
        {ALLOWED("a"), ONE_OF("b")},
    };
    struct digest digests[COUNT_OF(requests)];
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        troupe_list *list = list_new(&requests[i], &(struct vocabulary){0}, &allocator_system);
        digests[i] = list->grammar_digest;
        list_release(list);
        for (size_t k = 0; k < i; k++)
            cr_expect(memcmp(&digests[k], &digests[i], sizeof *digests) != 0, "%zu, %zu", k, i);
    }
}

/* The two requests' events come in any order. */
static void timings_await(troupe_id first_id, troupe_timing *first, troupe_timing *second)
{
    for (int finished = 0; finished < 2;) {
        troupe_event *event = next();
        if (event->kind == TROUPE_EVENT_FINISHED) {
            *(event->id == first_id ? first : second) = *event->timing;
            finished++;
        }
        troupe_event_release(event);
    }
}

Test(request_fields, a_request_s_time_is_split_into_queue_prefill_and_decode)
{
    OPEN(.max_batch = 1);
    uint64_t start_ns = clock_now_ns();
    troupe_id first_id = submit(REQUEST(.prompt = "a", .max_tokens = 200, .ignore_eos = true));
    submit(REQUEST(.prompt = "b", .max_tokens = 1));
    double submit_s = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    troupe_timing first = {0};
    troupe_timing second = {0};
    timings_await(first_id, &first, &second);
    double all_s = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    cr_expect(first.prefill_s > 0 && first.decode_s > 0 && second.prefill_s > 0);
    cr_expect_eq(second.decode_s, 0);
    cr_expect_geq(second.queue_s + submit_s, first.queue_s + first.prefill_s);
    cr_expect_leq(first.queue_s + first.prefill_s + first.decode_s, all_s);
    cr_expect_leq(second.queue_s + second.prefill_s, all_s);
    fixture_close();
}

Test(request_fields, a_tokenizer_gives_its_special_tokens_and_the_template_in_use)
{
    OPEN(.chat_template = "{{ messages[0].content }}");
    json_t *info =
        json_loads(troupe_tokenizer_info_json(troupe_engine_tokenizer(fixture.engine)), 0, NULL);
    cr_expect_str_eq(json_string_value(json_object_get(info, "eos_token")), "<|im_end|>");
    cr_expect_str_eq(json_string_value(json_object_get(info, "chat_template")),
                     "{{ messages[0].content }}");
    json_decref(info);
    fixture_close();
}
