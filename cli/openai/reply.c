/* Replies and errors in OpenAI's shapes, with vLLM's additions. */
#include "cli/openai/reply.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/base/heap.h"
#include "cli/openai/logprobs.h"

/* Outputs joined end to end. */
struct joined_output {
    struct buffer text;
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer top_logprobs;
    uint32_t top_logprob_count;
    troupe_finish_reason finish_reason;
};

struct openai_reply {
    struct reply_form form;
    const char *model;
    const troupe_tokenizer *tokenizer;
    troupe_id id;
    time_t created;
    troupe_usage usage;
    struct buffer prompt_tokens;
    struct joined_output prompt_scores;
    struct joined_output choices[];
};

static void joined_append(struct joined_output *joined, const troupe_output *output)
{
    size_t count = output->token_count;
    buffer_append(&joined->text, output->text, output->text_size);
    buffer_append(&joined->tokens, output->tokens, count * sizeof *output->tokens);
    buffer_append(&joined->logprobs, output->logprobs, count * sizeof *output->logprobs);
    buffer_append(&joined->top_logprobs, output->top_logprobs,
                  count * output->top_logprob_count * sizeof *output->top_logprobs);
    if (count)
        joined->top_logprob_count = output->top_logprob_count;
    joined->finish_reason = output->finish_reason;
}

static troupe_output joined_view(const struct joined_output *joined)
{
    return (troupe_output){
        .text = joined->text.bytes,
        .text_size = joined->text.size,
        .token_count = joined->tokens.size / sizeof(int32_t),
        .tokens = (const int32_t *)joined->tokens.bytes,
        .logprobs = (const float *)joined->logprobs.bytes,
        .top_logprobs = (const troupe_logprob *)joined->top_logprobs.bytes,
        .top_logprob_count = joined->top_logprob_count,
        .finish_reason = joined->finish_reason,
    };
}

static void joined_free(struct joined_output *joined)
{
    buffer_free(&joined->text);
    buffer_free(&joined->tokens);
    buffer_free(&joined->logprobs);
    buffer_free(&joined->top_logprobs);
}

struct openai_reply *openai_reply_create(const struct reply_form *form, const char *model,
                                         const troupe_tokenizer *tokenizer)
{
    struct openai_reply *reply =
        heap_zeroed(1, sizeof *reply + form->choices * sizeof *reply->choices);
    reply->form = *form;
    reply->model = model;
    reply->tokenizer = tokenizer;
    reply->created = time(NULL);
    return reply;
}

void openai_reply_destroy(struct openai_reply *reply)
{
    if (!reply)
        return;
    for (uint32_t i = 0; i < reply->form.choices; i++)
        joined_free(&reply->choices[i]);
    joined_free(&reply->prompt_scores);
    buffer_free(&reply->prompt_tokens);
    free(reply);
}

void openai_reply_add(struct openai_reply *reply, const troupe_event *event)
{
    reply->id = event->id;
    if (event->kind == TROUPE_EVENT_STARTED && reply->form.has_token_ids)
        buffer_append(&reply->prompt_tokens, event->prompt_tokens,
                      event->prompt_token_count * sizeof *event->prompt_tokens);
    else if (event->kind == TROUPE_EVENT_PROMPT_SCORED)
        joined_append(&reply->prompt_scores, event->output);
    else if (event->kind == TROUPE_EVENT_OUTPUT && !reply->form.has_no_output)
        joined_append(&reply->choices[event->output->choice], event->output);
    else if (event->kind == TROUPE_EVENT_FINISHED && event->usage)
        reply->usage = *event->usage;
}

static json_t *choice_logprobs(const struct openai_reply *reply, const troupe_output *output)
{
    if (reply->form.logprobs < 0)
        return json_null();
    if (reply->form.is_chat)
        return logprobs_for_chat(output, reply->form.logprobs, reply->tokenizer);
    return logprobs_for_completion(output, reply->form.logprobs, reply->tokenizer);
}

static json_t *choice_body(const struct openai_reply *reply, uint32_t index)
{
    troupe_output output = joined_view(&reply->choices[index]);
    json_t *text = json_string_lossy(output.text, output.text_size);
    if (reply->form.is_chat)
        text = json_pack("{ss so}", "role", "assistant", "content", text);
    json_t *choice = heap_check(
        json_pack("{si so so ss}", "index", (int)index, reply->form.is_chat ? "message" : "text",
                  text, "logprobs", choice_logprobs(reply, &output), "finish_reason",
                  output.finish_reason == TROUPE_FINISH_STOP ? "stop" : "length"));
    if (reply->form.has_token_ids)
        json_object_set_new(choice, "token_ids",
                            json_token_array(output.tokens, output.token_count));
    return choice;
}

/* The fields about the prompt, which every choice shares. */
static json_t *prompt_fields(const struct openai_reply *reply)
{
    json_t *fields = heap_check(json_object());
    if (reply->form.has_token_ids)
        json_object_set_new(fields, "prompt_token_ids",
                            json_token_array((const int32_t *)reply->prompt_tokens.bytes,
                                             reply->prompt_tokens.size / sizeof(int32_t)));
    if (reply->form.prompt_logprobs >= 0) {
        troupe_output scores = joined_view(&reply->prompt_scores);
        json_object_set_new(
            fields, "prompt_logprobs",
            logprobs_for_prompt(&scores, reply->form.prompt_logprobs, reply->tokenizer));
    }
    return fields;
}

static json_t *usage_body(const struct openai_reply *reply)
{
    json_int_t prompt = (json_int_t)reply->usage.prompt_tokens;
    json_int_t output = reply->form.has_no_output ? 0 : (json_int_t)reply->usage.output_tokens;
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", prompt, "completion_tokens", output,
                     "total_tokens", prompt + output, "prompt_tokens_details", "cached_tokens",
                     (json_int_t)reply->usage.cached_tokens);
}

json_t *openai_reply_body(const struct openai_reply *reply)
{
    json_t *shared = prompt_fields(reply);
    json_t *choices = json_array();
    for (uint32_t i = 0; i < reply->form.choices; i++) {
        json_t *choice = choice_body(reply, i);
        json_object_update(choice, shared);
        json_array_append_new(choices, choice);
    }
    json_decref(shared);

    bool is_chat = reply->form.is_chat;
    json_t *id = json_sprintf("%s-%llx-%llu", is_chat ? "chatcmpl" : "cmpl",
                              (unsigned long long)reply->created, (unsigned long long)reply->id);
    return heap_check(json_pack("{so ss sI so so so}", "id", id, "object",
                                is_chat ? "chat.completion" : "text_completion", "created",
                                (json_int_t)reply->created, "model",
                                json_string_lossy(reply->model, strlen(reply->model)), "choices",
                                choices, "usage", usage_body(reply)));
}

/* The body's name for a field that the library blames. */
static json_t *error_param(const char *field)
{
    static const char *const renamed[][2] = {
        {"prompt_tokens", "prompt"},
        {"messages_json", "messages"},
        {"tools_json", "tools"},
        {"template_kwargs_json", "chat_template_kwargs"},
        {"stop_tokens", "stop_token_ids"},
        {"logit_biases", "logit_bias"},
        {"choices", "n"},
        {"timeout_ms", "timeout"},
    };
    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
        if (strcmp(field, renamed[i][0]) == 0)
            return json_string(renamed[i][1]);
    }
    return field[0] ? json_string_lossy(field, strlen(field)) : json_null();
}

int openai_error_status(const struct failure *failure)
{
    troupe_status status = failure->status;
    bool blames_request = status == TROUPE_INVALID || status == TROUPE_UNSUPPORTED ||
                          status == TROUPE_TOO_LONG || status == TROUPE_TEMPLATE;
    return blames_request ? HTTP_BAD_REQUEST : HTTP_SERVER_ERROR;
}

json_t *openai_error_body(const struct failure *failure)
{
    troupe_status status = failure->status;
    bool blames_request = openai_error_status(failure) == HTTP_BAD_REQUEST;
    const char *code =
        status == TROUPE_TOO_LONG ? "context_length_exceeded" : troupe_status_name(status);
    return heap_check(json_pack("{s{so ss so ss}}", "error", "message",
                                json_string_lossy(failure->message, strlen(failure->message)),
                                "type", blames_request ? "invalid_request_error" : "server_error",
                                "param", error_param(failure->field), "code", code));
}
