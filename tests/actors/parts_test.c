/* The parts of a reply, as events and results give them. A test supplies the model's tokens. */
#include "actors/detokenizer/event.h"
#include "actors/detokenizer/request_output.h"
#include "engine/result_builder.h"
#include "runtime/integer.h"
#include "tests/text/markups.h"

#define CALL_F "<tool_call>{'name': 'f', 'arguments': {'x': 1}}</tool_call>"
#define CALL_G "<tool_call>{'name': 'g', 'arguments': {}}</tool_call>"
#define STOPS(...) \
    .stop = (const char *[]){__VA_ARGS__}, .stop_count = COUNT_OF(((const char *[]){__VA_ARGS__}))

static const char kind_letters[] = "TRCA";
static struct test_codec test_codec;
static troupe_result *result;

static void begin(void)
{
    test_codec_open(&test_codec, THINKS, true);
}

static void finish(void)
{
    troupe_result_release(result);
    test_codec_close(&test_codec);
}

TestSuite(parts, .timeout = 60, .init = begin, .fini = finish);

static void output_check(const troupe_output *output)
{
    for (size_t i = 0; i < output->part_count; i++) {
        const troupe_part *part = &output->parts[i];
        cr_assert(part->text_size > 0 && strlen(part->text) == part->text_size);
        cr_assert_eq(part->call_id != NULL, part->kind == TROUPE_PART_CALL);
        cr_assert(i == 0 || part->kind != part[-1].kind || part->kind == TROUPE_PART_CALL);
    }
    cr_assert(output->finish_reason || (!output->stop_string && output->stop_token == -1));
}

static void events_read(struct request_output *output, struct result_builder *builder)
{
    for (troupe_event *event; output->request && (event = request_output_next(output));) {
        if (event->output)
            output_check(event->output);
        cr_assert(result_builder_add(builder, event, &test_codec.error));
        troupe_event_release(event);
    }
}

/* The model says `text`, whose last token is of the kind `last`. Events are read after every
 * `period` tokens. */
static const troupe_output *reply(troupe_request params, const char *text, enum result_kind last,
                                  size_t period)
{
    struct stats stats = {0};
    struct actor_config config = {&allocator_system, .vocabulary.codec = test_codec.codec,
                                  .stats = &stats};
    params.messages = &(troupe_message){"user", "hello"};
    params.message_count = 1;
    cr_assert(test_codec_prepare(&test_codec, params), "%s", test_codec.error.message);
    struct request *request = request_new(&params, &config.vocabulary, &allocator_system);
    request->style = test_codec.style;
    buffer_append(&request->prompt, &(int32_t){0}, sizeof(int32_t));
    struct buffer tokens = {.allocator = &allocator_system};
    struct sample_text quoted = sample_quoted(text);
    cr_assert(codec_encode(test_codec.codec, &(troupe_request){.prompt = quoted.text}, SIZE_MAX,
                           &tokens, NULL, &test_codec.error));

    struct result_builder builder = {0};
    cr_assert(result_builder_open(&builder, &allocator_system, &params, &test_codec.error));
    struct request_output output;
    request_output_start(&output, &config, request);
    for (size_t i = 0, count = tokens.size / sizeof(int32_t); i < count; i++) {
        struct result_info info = {.kind = i + 1 == count ? last : RESULT_TOKEN};
        request_output_add(&output, info,
                           &(struct plan_result){.token = ((int32_t *)tokens.bytes)[i]});
        if (i % period == period - 1)
            events_read(&output, &builder);
    }
    request_output_finish(&output, &config, (struct finish_payload){.request = request});
    events_read(&output, &builder);
    buffer_free(&tokens);
    troupe_result_release(result);
    result = result_builder_finish(&builder, &test_codec.error);
    output_check(result->choices[0]);
    return result->choices[0];
}

static void parts_expect(const troupe_output *output, const char *expected)
{
    struct sample_text all = {0};
    FILE *out = fmemopen(all.text, sizeof all.text, "w");
    for (size_t i = 0; i < output->part_count; i++)
        fprintf(out, "%c(%s)", kind_letters[output->parts[i].kind], output->parts[i].text);
    fclose(out);
    cr_assert_str_eq(all.text, sample_quoted(expected).text, "%s", all.text);
}

Test(parts, are_in_the_order_of_the_reply_however_slowly_it_is_read)
{
    for (size_t period = 1; period < 140; period++) {
        const troupe_output *output =
            reply((troupe_request){.tools_json = TOOLS},
                  "<think>Hm</think>One" CALL_F "Two" CALL_G "</s>", RESULT_END_TOKEN, period);
        parts_expect(output, "R(Hm)T(One)C(f)A({'x': 1})T(Two)C(g)A({})");
        cr_assert_str_eq(output->text, "OneTwo");
        cr_assert_str_eq(output->reasoning, "Hm");
        cr_assert_eq(output->tool_call_count, 2);
        cr_assert_str_eq(output->tool_calls[0].id, output->parts[2].call_id);
        cr_assert_str_eq(output->tool_calls[0].arguments, "{\"x\": 1}");
        cr_assert_str_eq(output->tool_calls[1].name, "g");
        cr_assert_eq(output->finish_reason, TROUPE_FINISH_TOOL_CALLS);
        cr_assert_eq(output->stop_token, output->tokens[output->token_count - 1]);
        cr_assert_eq(output->reasoning_token_count, 4);
        cr_assert_eq(result->usage->reasoning_tokens, 4);
    }
}

Test(parts, the_start_of_a_stop_string_comes_before_the_call_after_it)
{
    troupe_request params = {.tools_json = TOOLS, STOPS("Q:")};
    parts_expect(reply(params, "A Q" CALL_G "</s>", RESULT_END_TOKEN, 1), "T(A Q)C(g)A({})");
}

Test(parts, a_choice_says_which_stop_ended_it)
{
    for (int i = 0; i < 4; i++) {
        troupe_request params = {STOPS("cd", "bcd!", "bcd", "e"), .keep_markup = i & 1,
                                 .keep_stop_string = i & 2};
        const troupe_output *output = reply(params, "abcd!e", RESULT_LAST_TOKEN, 1);
        parts_expect(output, params.keep_stop_string ? "T(abcd)" : "T(a)");
        cr_expect_str_eq(output->stop_string, "bcd");
        cr_expect(output->stop_token == -1 && output->finish_reason == TROUPE_FINISH_STOP);

        output = reply(params, "abc", RESULT_END_TOKEN, 1);
        parts_expect(output, params.keep_stop_string ? "T(abc)" : "T(ab)");
        cr_expect(!output->stop_string && output->stop_token == output->tokens[2]);

        output = reply(params, "abc", RESULT_LAST_TOKEN, 1);
        parts_expect(output, "T(abc)");
        cr_expect(!output->stop_string && output->stop_token == -1);
        cr_expect_eq(output->reasoning_token_count, 0);
    }
}

static troupe_event *parts_send(struct output_buffer *buffer, const char *script)
{
    struct sample_text quoted = sample_quoted(script);
    char *rest = quoted.text;
    for (const char *text; (text = strsep(&rest, "|"));) {
        troupe_part_kind kind = (troupe_part_kind)strcspn(kind_letters, (char[]){text[0], 0});
        output_buffer_add_part(buffer, (troupe_part){kind, text + 1, strlen(text + 1), "id"});
    }
    troupe_event *event = event_new_output(&allocator_system, TROUPE_EVENT_OUTPUT, buffer);
    output_buffer_clear(buffer);
    return event;
}

Test(parts, a_call_is_in_tool_calls_only_once_it_is_whole)
{
    static const char *const events[][3] = {
        {"Cf|A{'x': |A'}", "C(f)A({'x': '})", NULL},
        {"A'|A}|Cg|A{", "A('})C(g)A({)", "{'x': '}'}"},
        {"A'cut|Ttext|A'}", "A('cut)T(text)A('})", NULL},
        {"Cf|Cg|A{} |Cf|A{'cut': {}", "C(f)C(g)A({} )C(f)A({'cut': {})", "{}"},
    };
    struct output_buffer buffer = output_buffer_empty(&allocator_system, 0, 0);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        troupe_event *event = parts_send(&buffer, events[i][0]);
        parts_expect(event->output, events[i][1]);
        cr_assert_eq(event->output->tool_call_count, events[i][2] != NULL, "event %zu", i);
        if (events[i][2])
            cr_expect_str_eq(event->output->tool_calls->arguments,
                             sample_quoted(events[i][2]).text);
        troupe_event_release(event);
    }
    cr_expect_eq(buffer.call_count, 2);
    output_buffer_free(&buffer);
}
