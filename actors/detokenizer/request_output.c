/* Turns a request's results into text, usage and events. */
#include "actors/detokenizer/request_output.h"

#include "actors/detokenizer/event.h"
#include "runtime/allocator.h"

static const struct error not_finite = {
    TROUPE_NOT_FINITE,
    .message = "the model's logits for this request were NaN or infinite. If the dtype is float16, "
               "try --dtype bfloat16 or float32; otherwise the checkpoint may be damaged."};

void request_output_start(struct request_output *output, const struct actor_config *config,
                          struct request *request)
{
    const troupe_request *params = &request->params;
    *output = (struct request_output){
        .config = config,
        .request = request,
        .choices = allocator_new(config->allocator, params->choices, sizeof *output->choices),
        .prompt_logprobs = output_buffer_empty(config->allocator, 0, params->top_logprobs),
        .usage.prompt_tokens = request_prompt_count(request),
        .needs_started_event = true,
        .needs_prompt_logprobs_event = params->prompt_logprobs,
    };
    if (!output->choices) {
        output->error = &error_out_of_memory;
        return;
    }
    for (uint32_t i = 0; i < params->choices; i++)
        output->choices[i].unsent = output_buffer_empty(config->allocator, i, params->top_logprobs);
    stat_add(&config->stats->prompt_tokens, output->usage.prompt_tokens);
}

static void buffers_free(struct request_output *output)
{
    if (!output->choices)
        return;
    for (uint32_t i = 0; i < output->request->params.choices; i++) {
        output_buffer_free(&output->choices[i].unsent);
        choice_text_close(&output->choices[i].text);
    }
    output_buffer_free(&output->prompt_logprobs);
    allocator_free(output->config->allocator, output->choices);
    output->choices = NULL;
}

/* The buffered output may now have a gap, so none of it is sent. */
static enum output_action memory_fail(struct request_output *output)
{
    buffers_free(output);
    output->error = &error_out_of_memory;
    return ACTION_ABORT;
}

static troupe_output output_of_result(const struct plan_result *result)
{
    return (troupe_output){
        .token_count = 1,
        .tokens = &result->token,
        .logprobs = &result->logprob,
        .top_logprobs = result->top,
    };
}

static troupe_finish_reason finish_reason_of(const struct choice_output *choice,
                                             enum result_kind kind, struct text_result text)
{
    if (text.has_stopped || kind == RESULT_END_TOKEN)
        return choice->unsent.call_count ? TROUPE_FINISH_TOOL_CALLS : TROUPE_FINISH_STOP;
    return kind == RESULT_TOKEN ? TROUPE_FINISH_NONE : TROUPE_FINISH_LENGTH;
}

static enum text_end text_end_of(enum result_kind kind)
{
    if (kind == RESULT_TOKEN)
        return TEXT_GOES_ON;
    return kind == RESULT_END_TOKEN ? TEXT_ENDED_BY_MODEL : TEXT_CUT_SHORT;
}

static enum output_action token_add(struct request_output *output, struct choice_output *choice,
                                    enum result_kind kind, const struct plan_result *result)
{
    const struct actor_config *config = output->config;
    const struct codec *codec = config->vocabulary.codec;
    if (codec && !choice->text.stream &&
        !choice_text_open(&choice->text, output->request, choice->unsent.choice, codec,
                          config->allocator))
        return memory_fail(output);
    bool is_spelt = kind != RESULT_END_TOKEN || output->request->params.keep_stop_string;
    struct text_result text = {0};
    if (codec)
        text = choice_text_advance(&choice->text, is_spelt ? &result->token : NULL,
                                   text_end_of(kind), &choice->unsent);

    troupe_output more = output_of_result(result);
    more.finish_reason = finish_reason_of(choice, kind, text);
    more.stop_string = text.stop_string;
    more.stop_token = kind == RESULT_END_TOKEN && !text.stop_string ? result->token : -1;
    more.reasoning_token_count = text.is_reasoning;
    if (!output_buffer_append(&choice->unsent, &more))
        return memory_fail(output);
    output->usage.output_tokens++;
    output->usage.reasoning_tokens += text.is_reasoning;
    stat_add(&config->stats->output_tokens, 1);
    if (!more.finish_reason)
        return ACTION_NONE;

    choice->has_ended = true;
    output->ended_count++;
    choice_text_close(&choice->text);
    return kind == RESULT_TOKEN ? ACTION_STOP : ACTION_NONE;
}

enum output_action request_output_add(struct request_output *output, struct result_info info,
                                      const struct plan_result *result)
{
    if (output->error)
        return ACTION_ABORT;
    struct choice_output *choice = &output->choices[info.choice];
    /* How far a choice runs past its stop string depends on timing, so those tokens are dropped. */
    if (choice->has_ended)
        return ACTION_NONE;
    if (info.kind == RESULT_NOT_FINITE) {
        output->error = &not_finite;
        return ACTION_ABORT;
    }
    if (info.kind != RESULT_PROMPT_LOGPROB)
        return token_add(output, choice, info.kind, result);
    troupe_output score = output_of_result(result);
    return output_buffer_append(&output->prompt_logprobs, &score) ? ACTION_NONE
                                                                  : memory_fail(output);
}

/* A choice that is cut off still gives the text of all its tokens. */
static void held_text_release(struct request_output *output)
{
    for (uint32_t i = 0; output->choices && i < output->request->params.choices; i++) {
        struct choice_output *choice = &output->choices[i];
        if (choice->text.stream)
            choice_text_advance(&choice->text, NULL, TEXT_CUT_SHORT, &choice->unsent);
        if (output_buffer_has_failed(&choice->unsent))
            memory_fail(output);
    }
}

void request_output_finish(struct request_output *output, const struct actor_config *config,
                           struct finish_payload finish)
{
    output->config = config;
    output->request = finish.request;
    output->owned_error = finish.owns_error ? finish.error : NULL;
    output->usage.cached_tokens = finish.cached_tokens;
    output->has_finished = true;
    held_text_release(output);
    /* An error is ignored if every choice was already complete. */
    if (!output->error && output->ended_count < finish.request->params.choices)
        output->error = finish.error;
}

static struct output_buffer *next_buffer_to_send(struct request_output *output)
{
    uint32_t choices = output->request->params.choices;
    for (uint32_t i = 0; i < choices; i++) {
        struct output_buffer *unsent = &output->choices[output->next_choice].unsent;
        output->next_choice = (output->next_choice + 1) % choices;
        if (!output_buffer_is_empty(unsent))
            return unsent;
    }
    return NULL;
}

static troupe_event *buffered_event_next(struct request_output *output)
{
    const troupe_allocator *allocator = output->config->allocator;
    troupe_event *event;
    if (output->needs_started_event) {
        event = event_new_started(allocator, &output->request->prompt);
        output->needs_started_event = false;
    } else if (output->needs_prompt_logprobs_event) {
        if (output_buffer_token_count(&output->prompt_logprobs) + 1 < output->usage.prompt_tokens)
            return NULL;
        event = event_new_output(allocator, TROUPE_EVENT_PROMPT_SCORED, &output->prompt_logprobs);
        output_buffer_free(&output->prompt_logprobs);
        output->needs_prompt_logprobs_event = false;
    } else {
        struct output_buffer *buffer = next_buffer_to_send(output);
        if (!buffer)
            return NULL;
        event = event_new_output(allocator, TROUPE_EVENT_OUTPUT, buffer);
        output_buffer_clear(buffer);
    }
    if (!event)
        memory_fail(output);
    return event;
}

troupe_event *request_output_next(struct request_output *output)
{
    struct request *request = output->request;
    troupe_event *event = output->choices ? buffered_event_next(output) : NULL;
    bool is_last = !event && output->has_finished;
    if (is_last) {
        event = request->finished;
        request->finished = NULL;
        event_finish(event, output->usage, request->timing, output->error);
    }
    if (event) {
        event->number = output->event_count++;
        event->id = request->id;
        event->user_data = request->params.user_data;
    }
    if (is_last) {
        buffers_free(output);
        allocator_free(output->config->allocator, (void *)output->owned_error);
        request_free(request);
        *output = (struct request_output){0};
    }
    return event;
}
