/* From events to transcripts. shapes.c makes the JSON. */
#include "cli/openai/reply.h"

#include <math.h>
#include <stdlib.h>

#include "cli/openai/shapes.h"

struct openai_reply *openai_reply_create(const struct reply_form *form,
                                         struct reply_setting setting)
{
    struct openai_reply *reply =
        heap_zeroed(1, sizeof *reply + form->prompt_count * sizeof *reply->prompts);
    reply->setting = setting;
    reply->form = *form;
    reply->created = time(NULL);
    return reply;
}

void openai_reply_destroy(struct openai_reply *reply)
{
    if (!reply)
        return;
    for (struct reply_prompt *prompt = reply->prompts; prompt < reply->prompts + reply->submitted;
         prompt++) {
        for (uint32_t i = 0; i < reply->form.choices; i++)
            transcript_free(&prompt->choices[i].untaken);
        free(prompt->choices);
        transcript_free(&prompt->scores);
        buffer_free(&prompt->tokens);
        buffer_free(&prompt->text);
    }
    free(reply->failure);
    free(reply);
}

bool openai_reply_submit(struct openai_reply *reply, struct openai_request *parsed,
                         troupe_queue *queue, struct failure *failure)
{
    for (; !reply->failure && reply->submitted < reply->form.prompt_count; reply->submitted++) {
        struct reply_prompt *prompt = &reply->prompts[reply->submitted];
        troupe_request *request = &parsed->request;
        openai_request_select(parsed, reply->submitted);
        request->user_data = prompt;
        troupe_error *error;
        if (troupe_submit(queue, request, &prompt->id, &error) != TROUPE_OK)
            return fail_with(failure, error);
        prompt->reply = reply;
        prompt->choices = heap_zeroed(reply->form.choices, sizeof *prompt->choices);
        if (reply->form.has_echo && request->prompt)
            buffer_append(&prompt->text, request->prompt, request->prompt_size);
        reply->id = reply->id ? reply->id : prompt->id;
        reply->running++;
    }
    return true;
}

void openai_reply_fail(struct openai_reply *reply, const struct failure *cause)
{
    if (reply->failure)
        return;
    reply->failure = heap_zeroed(1, sizeof *reply->failure);
    *reply->failure = *cause;
    for (uint32_t i = 0; i < reply->submitted; i++)
        troupe_cancel(reply->setting.engine, reply->prompts[i].id);
}

static void chunk_offer(struct reply_prompt *prompt, uint32_t choice)
{
    const struct openai_reply *reply = prompt->reply;
    json_t *chunk = reply->form.is_streamed ? shape_chunk(prompt, choice) : NULL;
    if (chunk)
        reply->setting.chunk_take(reply->setting.owner, chunk);
}

static void tokens_spell(struct reply_prompt *prompt)
{
    troupe_request request = {
        .size = sizeof request,
        .prompt_tokens = (const int32_t *)prompt->tokens.bytes,
        .prompt_token_count = prompt->tokens.size / sizeof(int32_t),
    };
    troupe_prompt *spelt;
    if (troupe_tokenize(troupe_engine_tokenizer(prompt->reply->setting.engine), &request, &spelt,
                        NULL) == TROUPE_OK)
        buffer_append(&prompt->text, spelt->text, spelt->text_size);
    troupe_prompt_release(spelt);
}

/* Nothing comes before the first token, so it has no logprob. */
static void echo_add(const struct reply_prompt *prompt, struct reply_choice *choice)
{
    static const troupe_logprob unscored[TROUPE_MAX_TOP_LOGPROBS];
    troupe_output scores = transcript_view(&prompt->scores);
    troupe_output first = {
        .text = prompt->text.bytes,
        .text_size = prompt->text.size,
        .token_count = prompt->reply->form.logprobs >= 0,
        .tokens = (const int32_t *)prompt->tokens.bytes,
        .logprobs = &(float){NAN},
        .top_logprobs = unscored,
        .top_logprob_count = (uint32_t)fmax(
            fmax(prompt->reply->form.logprobs, prompt->reply->form.prompt_logprobs), 0),
    };
    transcript_append(&choice->untaken, &first);
    if (first.token_count)
        transcript_append(&choice->untaken, &scores);
    choice->echoed_tokens = transcript_view(&choice->untaken).token_count;
}

/* Once all is known of the prompt that will be. */
static void choices_begin(struct reply_prompt *prompt)
{
    const struct reply_form *form = &prompt->reply->form;
    if (form->has_echo && !prompt->text.bytes)
        tokens_spell(prompt);
    for (uint32_t i = 0; i < form->choices; i++) {
        if (form->has_echo)
            echo_add(prompt, &prompt->choices[i]);
        chunk_offer(prompt, i);
    }
}

static void prompt_start(struct reply_prompt *prompt, const troupe_event *event)
{
    const struct reply_form *form = &prompt->reply->form;
    prompt->reply->started++;
    if (form->has_token_ids || form->has_echo)
        buffer_append(&prompt->tokens, event->prompt_tokens,
                      event->prompt_token_count * sizeof *event->prompt_tokens);
    if (form->prompt_logprobs < 0 && !(form->has_echo && form->logprobs >= 0))
        choices_begin(prompt);
}

static void output_add(struct reply_prompt *prompt, const troupe_output *output)
{
    static const troupe_output nothing = {.finish_reason = TROUPE_FINISH_LENGTH};
    transcript_append(&prompt->choices[output->choice].untaken,
                      prompt->reply->form.has_no_output ? &nothing : output);
    chunk_offer(prompt, output->choice);
}

static void prompt_finish(struct reply_prompt *prompt, const troupe_event *event)
{
    struct openai_reply *reply = prompt->reply;
    prompt->id = 0;
    prompt->usage = *event->usage;
    reply->running--;
    reply->usage.prompt_tokens += event->usage->prompt_tokens;
    reply->usage.cached_tokens += event->usage->cached_tokens;
    reply->usage.output_tokens += reply->form.has_no_output ? 0 : event->usage->output_tokens;
    if (!event->error)
        return;
    struct failure cause;
    failure_copy(&cause, event->error);
    if (reply->form.prompt_count > 1)
        failure_prepend(&cause, "prompt[%td]", prompt - reply->prompts);
    openai_reply_fail(reply, &cause);
}

struct openai_reply *openai_reply_hear(const troupe_event *event)
{
    struct reply_prompt *prompt = event->user_data;
    if (event->kind == TROUPE_EVENT_STARTED) {
        prompt_start(prompt, event);
    } else if (event->kind == TROUPE_EVENT_PROMPT_SCORED) {
        transcript_append(&prompt->scores, event->output);
        choices_begin(prompt);
    } else if (event->kind == TROUPE_EVENT_OUTPUT) {
        output_add(prompt, event->output);
    } else if (event->kind == TROUPE_EVENT_FINISHED) {
        prompt_finish(prompt, event);
    }
    return prompt->reply;
}
