/* A whole reply and a chunk differ only in a few names, so the two cannot disagree. */
#include "cli/openai/shapes.h"

#include <string.h>

#include "cli/openai/logprobs.h"

static json_t *message_shape(struct reply_choice *choice, bool is_delta)
{
    const struct transcript *said = &choice->untaken;
    json_t *message = heap_check(json_object());
    if (!choice->has_begun)
        json_object_set_new(message, "role", json_string("assistant"));
    if (said->text.size || !choice->has_begun)
        json_object_set_new(message, "content",
                            !said->text.size && said->tool_calls
                                ? json_null()
                                : json_string_lossy(said->text.bytes, said->text.size));
    if (said->reasoning.size)
        json_object_set_new(message, "reasoning_content",
                            json_string_lossy(said->reasoning.bytes, said->reasoning.size));
    for (size_t i = 0; is_delta && i < json_array_size(said->tool_calls); i++)
        json_object_set_new(json_array_get(said->tool_calls, i), "index",
                            json_integer((json_int_t)choice->call_count++));
    if (said->tool_calls)
        json_object_set(message, "tool_calls", said->tool_calls);
    return message;
}

static json_t *logprobs_shape(const struct openai_reply *reply, struct reply_choice *choice)
{
    const troupe_tokenizer *tokenizer = troupe_engine_tokenizer(reply->setting.engine);
    troupe_output output = transcript_view(&choice->untaken);
    if (reply->form.logprobs < 0)
        return json_null();
    if (reply->form.is_chat)
        return logprobs_for_chat(&output, reply->form.logprobs, tokenizer);
    return logprobs_for_completion(&output, reply->form.logprobs, tokenizer, &choice->text_offset);
}

static void prompt_fields_add(json_t *shape, const struct reply_prompt *prompt)
{
    const struct openai_reply *reply = prompt->reply;
    if (reply->form.has_token_ids)
        json_object_set_new(shape, "prompt_token_ids",
                            json_token_array((const int32_t *)prompt->tokens.bytes,
                                             prompt->tokens.size / sizeof(int32_t)));
    if (reply->form.prompt_logprobs >= 0) {
        troupe_output scores = transcript_view(&prompt->scores);
        json_object_set_new(shape, "prompt_logprobs",
                            logprobs_for_prompt(&scores, reply->form.prompt_logprobs,
                                                troupe_engine_tokenizer(reply->setting.engine)));
    }
}

static json_t *choice_shape(struct reply_prompt *prompt, uint32_t index)
{
    static const char *const reasons[] = {
        [TROUPE_FINISH_STOP] = "stop",
        [TROUPE_FINISH_LENGTH] = "length",
        [TROUPE_FINISH_TOOL_CALLS] = "tool_calls",
    };
    const struct openai_reply *reply = prompt->reply;
    const struct reply_form *form = &reply->form;
    struct reply_choice *choice = &prompt->choices[index];
    troupe_output output = transcript_view(&choice->untaken);
    json_t *shape = heap_check(json_pack(
        "{si so so ss?}", "index", (int)((prompt - reply->prompts) * form->choices + index),
        !form->is_chat      ? "text"
        : form->is_streamed ? "delta"
                            : "message",
        form->is_chat ? message_shape(choice, form->is_streamed)
                      : json_string_lossy(output.text, output.text_size),
        "logprobs", logprobs_shape(reply, choice), "finish_reason", reasons[output.finish_reason]));
    if (form->has_token_ids)
        json_object_set_new(
            shape, "token_ids",
            json_token_array(output.token_count ? output.tokens + choice->echoed_tokens : NULL,
                             output.token_count - choice->echoed_tokens));
    if (!choice->has_begun)
        prompt_fields_add(shape, prompt);
    transcript_free(&choice->untaken);
    choice->echoed_tokens = 0;
    choice->has_begun = true;
    return shape;
}

static json_t *usage_shape(troupe_usage usage)
{
    json_int_t prompt = (json_int_t)usage.prompt_tokens;
    json_int_t output = (json_int_t)usage.output_tokens;
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", prompt, "completion_tokens", output,
                     "total_tokens", prompt + output, "prompt_tokens_details", "cached_tokens",
                     (json_int_t)usage.cached_tokens);
}

/* `usage` may be NULL. */
static json_t *reply_shape(const struct openai_reply *reply, json_t *choices, json_t *usage)
{
    const struct reply_form *form = &reply->form;
    const char *object = !form->is_chat      ? "text_completion"
                         : form->is_streamed ? "chat.completion.chunk"
                                             : "chat.completion";
    json_t *id = json_sprintf("%s-%llx-%llu", form->is_chat ? "chatcmpl" : "cmpl",
                              (unsigned long long)reply->created, (unsigned long long)reply->id);
    const char *model = reply->setting.model;
    return heap_check(json_pack(
        "{so ss sI so so so*}", "id", id, "object", object, "created", (json_int_t)reply->created,
        "model", json_string_lossy(model, strlen(model)), "choices", choices, "usage", usage));
}

json_t *shape_whole(struct openai_reply *reply)
{
    json_t *choices = json_array();
    for (uint32_t prompt = 0; prompt < reply->form.prompt_count; prompt++) {
        for (uint32_t i = 0; i < reply->form.choices; i++)
            json_array_append_new(choices, choice_shape(&reply->prompts[prompt], i));
    }
    return reply_shape(reply, choices, usage_shape(reply->usage));
}

json_t *shape_chunk(struct reply_prompt *prompt, uint32_t choice)
{
    const struct reply_form *form = &prompt->reply->form;
    const struct transcript *said = &prompt->choices[choice].untaken;
    bool shows_tokens = said->tokens.size && (form->logprobs >= 0 || form->has_token_ids);
    bool shows_role = form->is_chat && !prompt->choices[choice].has_begun;
    if (!said->text.size && !said->reasoning.size && !said->tool_calls && !said->finish_reason &&
        !shows_tokens && !shows_role)
        return NULL;
    return reply_shape(prompt->reply, json_pack("[o]", choice_shape(prompt, choice)),
                       form->has_usage_chunk ? json_null() : NULL);
}

json_t *shape_usage_chunk(const struct openai_reply *reply)
{
    return reply_shape(reply, json_array(), usage_shape(reply->usage));
}
