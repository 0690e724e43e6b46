/* Turns a request's results into text, usage and events. */
#include "actors/detokenizer/request_output.h"

#include "actors/detokenizer/event.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "text/reply/text_stream.h"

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

static void text_close(struct choice_output *choice)
{
    text_stream_free(choice->text);
    choice->text = NULL;
    reply_parser_free(&choice->parser);
}

static void buffers_free(struct request_output *output)
{
    if (!output->choices)
        return;
    for (uint32_t i = 0; i < output->request->params.choices; i++) {
        output_buffer_free(&output->choices[i].unsent);
        text_close(&output->choices[i]);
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

static bool result_append(struct output_buffer *buffer, const struct plan_result *result)
{
    return output_buffer_append(buffer, &(troupe_output){
                                            .token_count = 1,
                                            .tokens = &result->token,
                                            .logprobs = &result->logprob,
                                            .top_logprobs = result->top,
                                        });
}

static bool text_open(const struct request_output *output, struct choice_output *choice)
{
    const troupe_request *params = &output->request->params;
    const struct reply_style *style = &output->request->style;
    bool has_markup = style->reasoning || style->tool_names;
    /* The prompt's length gives each turn of a chat different call ids, even with the same seed. */
    uint64_t id_seed =
        draw_key(params->seed, choice->unsent.choice, (uint32_t)output->usage.prompt_tokens);
    /* Stop strings apply only to the content. So if a parser separates that, it looks for them. */
    /* With keep_markup, the caller wants reasoning and calls left in the text, unparsed. */
    bool has_parser = has_markup && !params->keep_markup;
    if (has_parser) {
        choice->parser = reply_parser_new(style, id_seed, output->config->allocator);
        if (!reply_parser_set_stops(&choice->parser, output->request->list->stops))
            return false;
    }
    /* A prompt's text is continued, but a chat's answer starts afresh. */
    bool is_chat = request_is_chat(output->request);
    struct text_stream_config config = {
        .codec = output->config->vocabulary.codec,
        .context = request_prompt(output->request),
        .context_count = is_chat ? 0 : request_prompt_count(output->request),
        .stops = has_parser ? (struct stop_table){0} : output->request->list->stops,
        .min_tokens = params->min_tokens,
        .keep_special_tokens = params->keep_special_tokens,
        .keep_markers = has_markup, /* such as <think>, even if they are special tokens */
    };
    choice->text = text_stream_new(&config, output->config->allocator);
    return choice->text;
}

/* Returns true if the text says that the choice ends here. */
static bool text_advance(const struct request_output *output, struct choice_output *choice,
                         enum result_kind kind, int32_t token)
{
    struct output_buffer *unsent = &choice->unsent;
    struct buffer *text = choice->parser.style ? &choice->parser.held : &unsent->text;
    bool stopped = (kind != RESULT_END_TOKEN && text_stream_push(choice->text, token, text)) ||
                   (kind != RESULT_TOKEN && text_stream_finish(choice->text, text));
    if (!choice->parser.style)
        return stopped;
    if (choice->token_count <= output->request->params.min_tokens)
        reply_parser_skip_stops(&choice->parser);
    struct reply_parts parts = {&unsent->reasoning, &unsent->text, &unsent->calls};
    return reply_parser_advance(&choice->parser, kind != RESULT_TOKEN, parts);
}

static enum output_action token_add(struct request_output *output, struct choice_output *choice,
                                    enum result_kind kind, const struct plan_result *result)
{
    bool has_text = output->config->vocabulary.codec != NULL;
    if (has_text && !choice->text && !text_open(output, choice))
        return memory_fail(output);
    choice->token_count++;
    bool stopped = has_text && text_advance(output, choice, kind, result->token);
    if (!result_append(&choice->unsent, result))
        return memory_fail(output);
    output->usage.output_tokens++;
    stat_add(&output->config->stats->output_tokens, 1);
    if (kind == RESULT_TOKEN && !stopped)
        return ACTION_NONE;

    choice->has_ended = true;
    troupe_finish_reason stop =
        choice->parser.call_count ? TROUPE_FINISH_TOOL_CALLS : TROUPE_FINISH_STOP;
    choice->unsent.finish_reason =
        stopped || kind == RESULT_END_TOKEN ? stop : TROUPE_FINISH_LENGTH;
    output->ended_count++;
    text_close(choice);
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
    if (info.kind == RESULT_PROMPT_LOGPROB)
        return result_append(&output->prompt_logprobs, result) ? ACTION_NONE : memory_fail(output);
    return token_add(output, choice, info.kind, result);
}

/* A choice that is cut off still gives the text of all its tokens. */
static void held_text_release(struct request_output *output)
{
    for (uint32_t i = 0; output->choices && i < output->request->params.choices; i++) {
        struct choice_output *choice = &output->choices[i];
        if (choice->text && !choice->has_ended)
            text_advance(output, choice, RESULT_END_TOKEN, 0);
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
        event_finish(event, output->usage, output->error);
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
