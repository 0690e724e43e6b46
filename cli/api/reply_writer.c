/* One set of functions writes both whole replies and streamed chunks, which differ only in a few
 * names. */
#include "cli/api/reply_writer.h"

#include <inttypes.h>
#include <string.h>

#include "cli/api/errors.h"

void reply_writer_take(struct reply_writer *writer, struct reply_choice *choice)
{
    writer->choice = choice;
    writer->taken = choice->pending;
    choice->pending = (struct output_buffer){0};
}

static bool shows_echo(const struct reply_writer *writer)
{
    return writer->reply->options.has_echo && !writer->choice->has_begun;
}

void reply_plan_text(struct reply_writer *writer)
{
    const struct buffer *prompt = &writer->choice->prompt->text;
    json_plan_literal(&writer->json, "\"");
    if (shows_echo(writer))
        json_plan_characters(&writer->json, prompt->bytes, prompt->size);
    json_plan_characters(&writer->json, writer->taken.text.bytes, writer->taken.text.size);
    json_plan_literal(&writer->json, "\"");
}

static void calls_plan(struct reply_writer *writer)
{
    json_t *calls = writer->taken.tool_calls;
    for (size_t i = 0; writer->reply->options.is_streamed && i < json_array_size(calls); i++)
        json_object_set_new(json_array_get(calls, i), "index",
                            json_integer(writer->choice->call_count++));
    json_plan_value(&writer->json, json_incref(calls));
}

static void message_plan(struct reply_writer *writer)
{
    static const char *const reasoning_names[] = {"reasoning_content", "reasoning"};
    struct json_writer *json = &writer->json;
    const struct output_buffer *output = &writer->taken;
    bool is_first = !writer->choice->has_begun;
    json_plan_literal(json, "{%s", is_first ? "\"role\":\"assistant\"," : "");
    const char *comma = "";
    if (output->text.size || is_first) {
        json_plan_literal(json, "\"content\":");
        if (!output->text.size && output->tool_calls)
            json_plan_literal(json, "null");
        else
            reply_plan_text(writer);
        comma = ",";
    }
    for (size_t i = 0; output->reasoning.size && i < 2; i++) {
        json_plan_literal(json, "%s\"%s\":", comma, reasoning_names[i]);
        json_plan_string(json, output->reasoning.bytes, output->reasoning.size);
        comma = ",";
    }
    if (output->tool_calls) {
        json_plan_literal(json, "%s\"tool_calls\":", comma);
        calls_plan(writer);
    }
    json_plan_literal(json, "}");
}

static struct scored_tokens scored_tokens_of(const struct reply_writer *writer, int alternatives,
                                             bool has_prompt)
{
    const struct reply_prompt *prompt = writer->choice->prompt;
    return (struct scored_tokens){
        .tokenizer = troupe_engine_tokenizer(writer->reply->context.engine),
        .alternatives = (size_t)alternatives,
        .first_token = has_prompt ? (const int32_t *)prompt->tokens.bytes : NULL,
        .prompt = has_prompt ? output_buffer_view(&prompt->scores) : (troupe_output){0},
        .text_offset = &writer->choice->text_offset,
    };
}

static void logprobs_plan(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    json_plan_literal(&writer->json, ",\"logprobs\":%s", options->logprobs < 0 ? "null" : "");
    if (options->logprobs < 0)
        return;
    writer->logprobs = scored_tokens_of(writer, options->logprobs, shows_echo(writer));
    writer->logprobs.output = output_buffer_view(&writer->taken);
    (options->is_chat ? logprobs_plan_chat : logprobs_plan_completion)(&writer->json,
                                                                       &writer->logprobs);
}

static void tokens_plan(struct json_writer *json, const char *name, const struct buffer *tokens)
{
    json_plan_literal(json, ",\"%s\":", name);
    json_plan_tokens(json, (const int32_t *)tokens->bytes, tokens->size / sizeof(int32_t));
}

static void prompt_fields_plan(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    if (options->has_token_ids)
        tokens_plan(&writer->json, "prompt_token_ids", &writer->choice->prompt->tokens);
    if (options->prompt_logprobs >= 0) {
        json_plan_literal(&writer->json, ",\"prompt_logprobs\":");
        writer->prompt_logprobs = scored_tokens_of(writer, options->prompt_logprobs, true);
        logprobs_plan_prompt(&writer->json, &writer->prompt_logprobs);
    }
}

static void choice_plan(struct reply_writer *writer, struct reply_choice *choice)
{
    static const char *const reasons[] = {
        [TROUPE_FINISH_NONE] = "null",
        [TROUPE_FINISH_STOP] = "\"stop\"",
        [TROUPE_FINISH_LENGTH] = "\"length\"",
        [TROUPE_FINISH_TOOL_CALLS] = "\"tool_calls\"",
    };
    const struct reply_options *options = &writer->reply->options;
    const struct reply_prompt *prompt = choice->prompt;
    reply_writer_take(writer, choice);
    json_plan_literal(&writer->json, "{\"index\":%td,\"%s\":",
                      (prompt - writer->reply->prompts) * options->choices +
                          (choice - prompt->choices),
                      !options->is_chat      ? "text"
                      : options->is_streamed ? "delta"
                                             : "message");
    (options->is_chat ? message_plan : reply_plan_text)(writer);
    logprobs_plan(writer);
    json_plan_literal(&writer->json, ",\"finish_reason\":%s", reasons[writer->taken.finish_reason]);
    if (options->has_token_ids)
        tokens_plan(&writer->json, "token_ids", &writer->taken.tokens);
    if (!choice->has_begun)
        prompt_fields_plan(writer);
    json_plan_literal(&writer->json, "}");
    choice->has_begun = true;
}

/* Plans the JSON that comes before the first choice. */
static void head_plan(struct reply_writer *writer)
{
    const struct api_reply *reply = writer->reply;
    const struct reply_options *options = &reply->options;
    const char *object = !options->is_chat      ? "text_completion"
                         : options->is_streamed ? "chat.completion.chunk"
                                                : "chat.completion";
    json_plan_literal(
        &writer->json,
        "%s{\"id\":\"%s-%llx-%" PRIu64 "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
        options->is_streamed ? "data: " : "", options->is_chat ? "chatcmpl" : "cmpl",
        (unsigned long long)reply->created, reply->id, object, (long long)reply->created);
    json_plan_string(&writer->json, reply->context.model, strlen(reply->context.model));
    json_plan_literal(&writer->json, ",\"choices\":[");
}

/* Plans the JSON that comes after the last choice. */
static void usage_plan(struct reply_writer *writer)
{
    troupe_usage usage = writer->reply->usage;
    json_plan_literal(&writer->json,
                      "],\"usage\":{\"prompt_tokens\":%" PRIu64 ",\"completion_tokens\":%" PRIu64
                      ",\"total_tokens\":%" PRIu64
                      ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRIu64 "}}}",
                      usage.prompt_tokens, usage.output_tokens,
                      usage.prompt_tokens + usage.output_tokens, usage.cached_tokens);
}

bool reply_plan_whole(struct reply_writer *writer)
{
    struct api_reply *reply = writer->reply;
    size_t choices = reply->options.choices;
    if (writer->units == 0)
        head_plan(writer);
    else
        json_plan_literal(&writer->json, ",");
    choice_plan(writer, &reply->prompts[writer->units / choices].choices[writer->units % choices]);
    writer->is_last = writer->units + 1 == reply->options.prompt_count * choices;
    if (writer->is_last)
        usage_plan(writer);
    return true;
}

static void stream_end_plan(struct reply_writer *writer)
{
    const struct api_reply *reply = writer->reply;
    if (reply->failure) {
        json_plan_literal(&writer->json, "data: ");
        json_plan_value(&writer->json, openai_error_body(reply->failure));
    } else if (reply->options.has_usage_chunk) {
        head_plan(writer);
        usage_plan(writer);
    }
    json_plan_literal(&writer->json, "%sdata: [DONE]\n\n",
                      reply->failure || reply->options.has_usage_chunk ? "\n\n" : "");
    writer->is_last = true;
}

bool reply_plan_stream(struct reply_writer *writer)
{
    struct api_reply *reply = writer->reply;
    struct reply_choice *choice = STAILQ_FIRST(&reply->due);
    if (!choice && !reply->failure && !api_reply_is_over(reply))
        return false;
    if (!choice) {
        stream_end_plan(writer);
        return true;
    }
    STAILQ_REMOVE_HEAD(&reply->due, link);
    choice->is_due = false;
    head_plan(writer);
    choice_plan(writer, choice);
    json_plan_literal(&writer->json, "]%s}\n\n",
                      reply->options.has_usage_chunk ? ",\"usage\":null" : "");
    return true;
}

void reply_writer_clear(struct reply_writer *writer)
{
    writer->reply->own_bytes -= output_buffer_bytes(&writer->taken);
    output_buffer_free(&writer->taken);
    json_writer_free(&writer->json);
    writer->choice = NULL;
    writer->is_in_unit = false;
}

static void unit_end(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    const struct reply_choice *choice = writer->choice;
    reply_writer_clear(writer);
    if (!choice)
        return;
    struct reply_prompt *prompt = choice->prompt;
    if (options->is_streamed ? --prompt->unwritten == 0 && !prompt->id
                             : choice == &prompt->choices[options->choices - 1])
        api_reply_retire(prompt);
}

bool reply_writer_write(struct reply_writer *writer, struct buffer *text, size_t size)
{
    if (!writer->is_in_unit) {
        if (writer->is_last || !writer->plan(writer))
            return false;
        writer->units++;
        writer->is_in_unit = true;
    }
    if (json_writer_run(&writer->json, text, size))
        unit_end(writer);
    return true;
}

json_t *reply_to_json(struct api_reply *reply)
{
    struct reply_writer writer = {.reply = reply, .plan = reply_plan_whole};
    struct buffer text = {0};
    while (reply_writer_write(&writer, &text, SIZE_MAX))
        continue;
    json_t *whole = json_loadb(text.bytes, text.size, JSON_ALLOW_NUL, NULL);
    buffer_free(&text);
    return alloc_check(whole);
}
