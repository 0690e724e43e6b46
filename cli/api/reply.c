/* Submits a reply's prompts, and buffers their events' output. reply_writer.c makes the JSON. */
#include "cli/api/reply.h"

#include <stdlib.h>

#include "cli/api/reply_memory.h"

struct api_reply *api_reply_create(struct api_request *parsed, struct reply_context context)
{
    const struct reply_options *options = &parsed->options;
    struct api_reply *reply =
        alloc_zeroed(1, sizeof *reply + options->prompt_count * sizeof *reply->prompts);
    reply->context = context;
    reply->options = *options;
    reply->state = parsed->state;
    parsed->state = NULL;
    reply->origins = parsed->origins;
    parsed->origins = (struct origins){0};
    reply->own_bytes = origins_bytes(&reply->origins);
    reply->created = time(NULL);
    STAILQ_INIT(&reply->due);
    return reply;
}

static size_t prompt_shared_bytes(const struct reply_prompt *prompt)
{
    return prompt->text.capacity + prompt->tokens.capacity + output_buffer_bytes(&prompt->scores);
}

void api_reply_retire(struct reply_prompt *prompt)
{
    struct api_reply *reply = prompt->reply;
    if (!prompt->choices)
        return;
    for (uint32_t i = 0; i < reply->options.choices; i++) {
        reply->own_bytes -=
            sizeof *prompt->choices + output_buffer_bytes(&prompt->choices[i].pending);
        output_buffer_free(&prompt->choices[i].pending);
    }
    free(prompt->choices);
    prompt->choices = NULL;
    reply->own_bytes -= prompt_shared_bytes(prompt);
    output_buffer_free(&prompt->scores);
    buffer_free(&prompt->tokens);
    buffer_free(&prompt->text);
    reply->retired++;
}

void api_reply_discard(struct api_reply *reply)
{
    STAILQ_INIT(&reply->due);
    for (uint32_t i = 0; i < reply->submitted; i++)
        api_reply_retire(&reply->prompts[i]);
}

void api_reply_destroy(struct api_reply *reply)
{
    if (!reply)
        return;
    api_reply_discard(reply);
    troupe_list_release(reply->list);
    if (reply->state)
        reply->state->destroy(reply->state);
    origins_free(&reply->origins);
    free(reply->failure);
    free(reply);
}

/* ---- Submitting ---- */

static void engine_bytes_set(struct reply_prompt *prompt, size_t bytes)
{
    prompt->reply->engine_bytes += bytes - prompt->engine_bytes;
    prompt->engine_bytes = bytes;
}

static bool list_submit(struct reply_prompt *prompt, const troupe_request *request,
                        troupe_queue *queue, struct failure *failure)
{
    struct api_reply *reply = prompt->reply;
    troupe_request shared = *request;
    shared.user_data = NULL;
    shared.prompt = NULL;
    shared.prompt_tokens = NULL;
    shared.prompt_size = shared.prompt_token_count = 0;
    troupe_error *error;
    if (!reply->list &&
        troupe_list_open(reply->context.engine, &shared, &reply->list, &error) != TROUPE_OK)
        return fail_with(failure, error);
    troupe_list_item item = {prompt, request->prompt, request->prompt_size, request->prompt_tokens,
                             request->prompt_token_count};
    if (troupe_list_submit(queue, reply->list, &item, &prompt->id, &error) == TROUPE_OK)
        return true;
    fail_with(failure, error);
    return fail_wrap(failure, "prompt[%u]", reply->submitted);
}

static bool prompt_submit(struct reply_prompt *prompt, troupe_request *request, troupe_queue *queue,
                          struct failure *failure)
{
    if (prompt->reply->options.prompt_count > 1)
        return list_submit(prompt, request, queue, failure);
    request->user_data = prompt;
    troupe_error *error;
    return troupe_submit(queue, request, &prompt->id, &error) == TROUPE_OK ||
           fail_with(failure, error);
}

bool api_reply_submit_next(struct api_reply *reply, struct api_request *parsed, troupe_queue *queue,
                           struct failure *failure)
{
    struct reply_prompt *prompt = &reply->prompts[reply->submitted];
    troupe_request *request = &parsed->request;
    prompt->reply = reply;
    api_request_select(parsed, reply->submitted);
    if (!prompt_submit(prompt, request, queue, failure))
        return false;
    prompt->choices = alloc_zeroed(reply->options.choices, sizeof *prompt->choices);
    for (uint32_t i = 0; i < reply->options.choices; i++)
        prompt->choices[i].prompt = prompt;
    if (reply->options.has_echo && request->prompt)
        buffer_append(&prompt->text, request->prompt, request->prompt_size);
    reply->own_bytes +=
        reply->options.choices * sizeof *prompt->choices + prompt_shared_bytes(prompt);
    reply->request_size = parsed->size;
    engine_bytes_set(prompt, engine_bytes_at_submit(parsed));
    reply->id = reply->id ? reply->id : prompt->id;
    reply->running++;
    if (++reply->submitted == reply->options.prompt_count) {
        troupe_list_release(reply->list);
        reply->list = NULL;
    }
    return true;
}

bool api_reply_submit(struct api_reply *reply, struct api_request *parsed, troupe_queue *queue,
                      struct failure *failure)
{
    while (!reply->failure && reply->submitted < reply->options.prompt_count) {
        if (!api_reply_submit_next(reply, parsed, queue, failure))
            return false;
    }
    return true;
}

void api_reply_fail(struct api_reply *reply, const struct failure *cause)
{
    if (reply->failure)
        return;
    reply->failure = alloc_zeroed(1, sizeof *reply->failure);
    *reply->failure = *cause;
    fail_renamed(reply->context.api, &reply->origins, reply->failure);
    for (uint32_t i = 0; i < reply->submitted; i++) {
        if (reply->prompts[i].id)
            troupe_cancel(reply->context.engine, reply->prompts[i].id);
    }
}

/* ---- Events ---- */

static bool choice_has_unwritten(const struct reply_choice *choice)
{
    const struct reply_options *options = &choice->prompt->reply->options;
    const struct output_buffer *output = &choice->pending;
    bool has_opening = options->is_chat ||
                       (options->has_echo && (choice->prompt->text.size || options->logprobs >= 0));
    return output->parts.size || output->finish.reason || output->tokens.size ||
           (has_opening && !choice->has_begun);
}

static void chunk_offer(struct reply_choice *choice)
{
    struct api_reply *reply = choice->prompt->reply;
    if (!reply->options.is_streamed || choice->is_due || !choice_has_unwritten(choice))
        return;
    choice->is_due = true;
    choice->prompt->unwritten++;
    STAILQ_INSERT_TAIL(&reply->due, choice, link);
}

static void tokens_spell(struct reply_prompt *prompt)
{
    troupe_request request = {
        .size = sizeof request,
        .prompt_tokens = (const int32_t *)prompt->tokens.bytes,
        .prompt_token_count = prompt->tokens.size / sizeof(int32_t),
    };
    troupe_prompt *spelt;
    if (troupe_tokenize(troupe_engine_tokenizer(prompt->reply->context.engine), &request, &spelt,
                        NULL) == TROUPE_OK)
        buffer_append(&prompt->text, spelt->text, spelt->text_size);
    troupe_prompt_release(spelt);
}

/* Called once the prompt's tokens, and any scores, have arrived. */
static void choices_begin(struct reply_prompt *prompt)
{
    for (uint32_t i = 0; i < prompt->reply->options.choices; i++)
        chunk_offer(&prompt->choices[i]);
}

static void prompt_start(struct reply_prompt *prompt, const troupe_event *event)
{
    struct api_reply *reply = prompt->reply;
    const struct reply_options *options = &reply->options;
    bool is_scored = reply_options_scores(options) >= 0;
    reply->started++;
    prompt->usage.prompt_tokens = event->prompt_token_count;
    engine_bytes_set(prompt, prompt->engine_bytes +
                                 engine_bytes_of_tokens(event->prompt_token_count) +
                                 engine_bytes_of_scores(options, event->prompt_token_count));
    reply->own_bytes -= prompt_shared_bytes(prompt);
    if (options->has_token_ids || options->has_echo || is_scored)
        buffer_append(&prompt->tokens, event->prompt_tokens,
                      event->prompt_token_count * sizeof *event->prompt_tokens);
    if (event->prompt_token_count == options->max_prompt_tokens)
        buffer_free(&prompt->text); /* an echo shows what is left of a truncated prompt */
    if (options->has_echo && !prompt->text.bytes)
        tokens_spell(prompt);
    reply->own_bytes += prompt_shared_bytes(prompt);
    if (!is_scored)
        choices_begin(prompt);
}

static void scores_add(struct reply_prompt *prompt, const troupe_output *scores)
{
    struct api_reply *reply = prompt->reply;
    output_buffer_append(
        &prompt->scores, scores,
        (struct output_buffer_detail){true, reply_options_scores(&reply->options)});
    reply->own_bytes += output_buffer_bytes(&prompt->scores);
    engine_bytes_set(prompt,
                     prompt->engine_bytes -
                         engine_bytes_of_scores(&reply->options, prompt->usage.prompt_tokens));
    choices_begin(prompt);
}

/* Tracks the engine's memory for a choice's token history, prompt included. The engine holds that
 * from the choice's first token to its last. */
static void history_count(struct reply_choice *choice, const troupe_output *output)
{
    struct reply_prompt *prompt = choice->prompt;
    size_t before = choice->token_count ? prompt->usage.prompt_tokens + choice->token_count : 0;
    choice->token_count += (uint32_t)output->token_count;
    size_t after = choice->token_count && !output->finish_reason
                       ? prompt->usage.prompt_tokens + choice->token_count
                       : 0;
    engine_bytes_set(prompt, prompt->engine_bytes - engine_bytes_of_tokens(before) +
                                 engine_bytes_of_tokens(after));
}

static void output_add(struct reply_prompt *prompt, const troupe_output *output)
{
    static const troupe_output nothing = {.finish_reason = TROUPE_FINISH_LENGTH, .stop_token = -1};
    struct api_reply *reply = prompt->reply;
    const struct reply_options *options = &reply->options;
    struct reply_choice *choice = &prompt->choices[output->choice];
    history_count(choice, output);
    reply->own_bytes -= output_buffer_bytes(&choice->pending);
    output_buffer_append(&choice->pending, options->has_no_output ? &nothing : output,
                         (struct output_buffer_detail){
                             options->has_token_ids || options->logprobs >= 0, options->logprobs});
    reply->own_bytes += output_buffer_bytes(&choice->pending);
    chunk_offer(choice);
}

static void prompt_finish(struct reply_prompt *prompt, const troupe_event *event)
{
    struct api_reply *reply = prompt->reply;
    prompt->id = 0;
    prompt->usage = *event->usage;
    if (reply->options.has_no_output)
        prompt->usage.output_tokens = prompt->usage.reasoning_tokens = 0;
    engine_bytes_set(prompt, 0);
    reply->running--;
    reply->usage.prompt_tokens += prompt->usage.prompt_tokens;
    reply->usage.cached_tokens += prompt->usage.cached_tokens;
    reply->usage.output_tokens += prompt->usage.output_tokens;
    reply->usage.reasoning_tokens += prompt->usage.reasoning_tokens;
    if (reply->options.is_streamed && prompt->unwritten == 0)
        api_reply_retire(prompt);
    if (!event->error)
        return;
    struct failure cause;
    failure_copy(&cause, event->error);
    if (reply->options.prompt_count > 1)
        failure_prepend(&cause, "prompt[%td]", prompt - reply->prompts);
    api_reply_fail(reply, &cause);
}

struct api_reply *api_reply_handle(const troupe_event *event)
{
    struct reply_prompt *prompt = event->user_data;
    if (event->kind == TROUPE_EVENT_FINISHED)
        prompt_finish(prompt, event);
    else if (prompt->reply->failure)
        return prompt->reply;
    else if (event->kind == TROUPE_EVENT_STARTED)
        prompt_start(prompt, event);
    else if (event->kind == TROUPE_EVENT_PROMPT_SCORED)
        scores_add(prompt, event->output);
    else if (event->kind == TROUPE_EVENT_OUTPUT)
        output_add(prompt, event->output);
    return prompt->reply;
}
