/* Turns labelled results into text, usage and events. */
#include "actors/detokenizer/delivery.h"

#include "actors/detokenizer/event.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "text/reply/text_stream.h"

static const struct error not_finite = {
    TROUPE_NOT_FINITE,
    .message = "the model's logits for this request were NaN or infinite. If the dtype is float16, "
               "try --dtype bfloat16 or float32; otherwise the checkpoint may be damaged."};

void delivery_start(struct delivery *delivery, const struct actor_config *config,
                    struct request *request)
{
    const troupe_request *asked = &request->asked;
    *delivery = (struct delivery){
        .config = config,
        .request = request,
        .answers = allocator_new(config->allocator, asked->choices, sizeof *delivery->answers),
        .scores = output_empty(config->allocator, 0, asked->top_logprobs),
        .usage.prompt_tokens = request_prompt_count(request),
        .owes_started = true,
        .owes_scores = asked->prompt_logprobs,
    };
    if (!delivery->answers) {
        delivery->error = &error_out_of_memory;
        return;
    }
    for (uint32_t choice = 0; choice < asked->choices; choice++)
        delivery->answers[choice].unsent =
            output_empty(config->allocator, choice, asked->top_logprobs);
    stat_add(&config->stats->prompt_tokens, delivery->usage.prompt_tokens);
}

static void text_close(struct answer *answer)
{
    text_stream_free(answer->text);
    answer->text = NULL;
    reply_parser_free(&answer->parser);
}

static void gathered_free(struct delivery *delivery)
{
    if (!delivery->answers)
        return;
    for (uint32_t choice = 0; choice < delivery->request->asked.choices; choice++) {
        output_free(&delivery->answers[choice].unsent);
        text_close(&delivery->answers[choice]);
    }
    output_free(&delivery->scores);
    allocator_free(delivery->config->allocator, delivery->answers);
    delivery->answers = NULL;
}

/* What has gathered may now have a gap in it, so none of it is sent. */
static enum verdict memory_fail(struct delivery *delivery)
{
    gathered_free(delivery);
    delivery->error = &error_out_of_memory;
    return VERDICT_ABORT;
}

static bool result_append(struct output *output, const struct plan_result *result)
{
    return output_append(output, &(troupe_output){
                                     .token_count = 1,
                                     .tokens = &result->token,
                                     .logprobs = &result->logprob,
                                     .top_logprobs = result->top,
                                 });
}

static bool text_open(const struct delivery *delivery, struct answer *answer)
{
    const troupe_request *asked = &delivery->request->asked;
    const struct reply_style *style = &delivery->request->style;
    bool has_markup = style->reasoning || style->tool_names;
    /* The prompt's length tells one turn's calls from another's, under the same seed. */
    uint64_t id_seed =
        draw_key(asked->seed, answer->unsent.choice, (uint32_t)delivery->usage.prompt_tokens);
    /* Stop strings apply to the content, so a reader that takes out the rest looks for them. */
    bool has_reader = has_markup && !asked->keep_markup;
    if (has_reader) {
        answer->parser = reply_parser_new(style, id_seed, delivery->config->allocator);
        if (!reply_parser_set_stops(&answer->parser, delivery->request->list->stops))
            return false;
    }
    /* A prompt's text is continued, but a chat's answer starts afresh. */
    bool is_chat = request_is_chat(delivery->request);
    struct text_stream_config config = {
        .codec = delivery->config->vocabulary.codec,
        .context = request_prompt(delivery->request),
        .context_count = is_chat ? 0 : request_prompt_count(delivery->request),
        .stops = has_reader ? (struct stop_table){0} : delivery->request->list->stops,
        .min_tokens = asked->min_tokens,
        .keep_special_tokens = asked->keep_special_tokens,
        .keep_markers = has_markup,
    };
    answer->text = text_stream_new(&config, delivery->config->allocator);
    return answer->text;
}

/* Returns true if the text says that the choice ends here. */
static bool text_advance(const struct delivery *delivery, struct answer *answer,
                         enum label_kind kind, int32_t token)
{
    struct output *unsent = &answer->unsent;
    struct buffer *text = answer->parser.style ? &answer->parser.held : &unsent->text;
    bool stopped = (kind != LABEL_END && text_stream_push(answer->text, token, text)) ||
                   (kind != LABEL_TOKEN && text_stream_finish(answer->text, text));
    if (!answer->parser.style)
        return stopped;
    if (answer->token_count <= delivery->request->asked.min_tokens)
        reply_parser_exempt(&answer->parser);
    struct reply_parts parts = {&unsent->reasoning, &unsent->text, &unsent->calls};
    return reply_parser_advance(&answer->parser, kind != LABEL_TOKEN, parts);
}

static enum verdict token_add(struct delivery *delivery, struct answer *answer,
                              enum label_kind kind, const struct plan_result *result)
{
    bool has_text = delivery->config->vocabulary.codec != NULL;
    if (has_text && !answer->text && !text_open(delivery, answer))
        return memory_fail(delivery);
    answer->token_count++;
    bool stopped = has_text && text_advance(delivery, answer, kind, result->token);
    if (!result_append(&answer->unsent, result))
        return memory_fail(delivery);
    delivery->usage.output_tokens++;
    stat_add(&delivery->config->stats->output_tokens, 1);
    if (kind == LABEL_TOKEN && !stopped)
        return VERDICT_NONE;

    answer->has_ended = true;
    troupe_finish_reason stop =
        answer->parser.call_count ? TROUPE_FINISH_TOOL_CALLS : TROUPE_FINISH_STOP;
    answer->unsent.finish_reason = stopped || kind == LABEL_END ? stop : TROUPE_FINISH_LENGTH;
    delivery->ended_count++;
    text_close(answer);
    return kind == LABEL_TOKEN ? VERDICT_STOP : VERDICT_NONE;
}

enum verdict delivery_add(struct delivery *delivery, struct label label,
                          const struct plan_result *result)
{
    if (delivery->error)
        return VERDICT_ABORT;
    struct answer *answer = &delivery->answers[label.choice];
    /* How far a choice runs past its stop string depends on timing, so none of that may show. */
    if (answer->has_ended)
        return VERDICT_NONE;
    if (label.kind == LABEL_FAILED) {
        delivery->error = &not_finite;
        return VERDICT_ABORT;
    }
    if (label.kind == LABEL_SCORE)
        return result_append(&delivery->scores, result) ? VERDICT_NONE : memory_fail(delivery);
    return token_add(delivery, answer, label.kind, result);
}

/* A choice that is cut off still gives the text of all its tokens. */
static void held_text_release(struct delivery *delivery)
{
    for (uint32_t choice = 0; delivery->answers && choice < delivery->request->asked.choices;
         choice++) {
        struct answer *answer = &delivery->answers[choice];
        if (answer->text && !answer->has_ended)
            text_advance(delivery, answer, LABEL_END, 0);
        if (output_has_failed(&answer->unsent))
            memory_fail(delivery);
    }
}

void delivery_finish(struct delivery *delivery, struct request *request, uint32_t cached_tokens,
                     const struct error *error)
{
    delivery->request = request;
    delivery->usage.cached_tokens = cached_tokens;
    delivery->has_finished = true;
    held_text_release(delivery);
    /* An error that came after every choice had its whole answer came too late to matter. */
    if (!delivery->error && delivery->ended_count < request->asked.choices)
        delivery->error = error;
}

static struct output *output_due(struct delivery *delivery)
{
    uint32_t choices = delivery->request->asked.choices;
    for (uint32_t i = 0; i < choices; i++) {
        struct output *unsent = &delivery->answers[delivery->next_choice].unsent;
        delivery->next_choice = (delivery->next_choice + 1) % choices;
        if (!output_is_empty(unsent))
            return unsent;
    }
    return NULL;
}

static troupe_event *gathered_next(struct delivery *delivery)
{
    const troupe_allocator *allocator = delivery->config->allocator;
    troupe_event *event;
    if (delivery->owes_started) {
        event = event_new_started(allocator, &delivery->request->prompt);
        delivery->owes_started = false;
    } else if (delivery->owes_scores) {
        if (output_token_count(&delivery->scores) + 1 < delivery->usage.prompt_tokens)
            return NULL;
        event = event_new_output(allocator, TROUPE_EVENT_PROMPT_SCORED, &delivery->scores);
        output_free(&delivery->scores);
        delivery->owes_scores = false;
    } else {
        struct output *output = output_due(delivery);
        if (!output)
            return NULL;
        event = event_new_output(allocator, TROUPE_EVENT_OUTPUT, output);
        output_clear(output);
    }
    if (!event)
        memory_fail(delivery);
    return event;
}

troupe_event *delivery_next(struct delivery *delivery)
{
    struct request *request = delivery->request;
    troupe_event *event = delivery->answers ? gathered_next(delivery) : NULL;
    bool is_last = !event && delivery->has_finished;
    if (is_last) {
        event = request->finished;
        request->finished = NULL;
        event_finish(event, delivery->usage, delivery->error);
    }
    if (event) {
        event->number = delivery->event_count++;
        event->id = request->id;
        event->user_data = request->asked.user_data;
    }
    if (is_last) {
        gathered_free(delivery);
        request_free(request);
        *delivery = (struct delivery){0};
    }
    return event;
}
