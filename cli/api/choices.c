/* One set of functions writes both whole replies and streamed chunks, which differ only in a few
 * names. */
#include "cli/api/choices.h"

#include <inttypes.h>
#include <string.h>

#include "cli/api/errors.h"

/* Plans the JSON that comes before the first choice. */
static void head_plan(struct reply_writer *writer)
{
    const struct api_reply *reply = writer->reply;
    const struct reply_options *options = &reply->options;
    const char *object = !options->is_chat      ? "text_completion"
                         : options->is_streamed ? "chat.completion.chunk"
                                                : "chat.completion";
    if (options->is_streamed)
        json_plan_literal(&writer->json, "data: ");
    json_plan_literal(&writer->json,
                      "{\"id\":\"%s-%llx-%" PRIu64
                      "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
                      options->is_chat ? "chatcmpl" : "cmpl", (unsigned long long)reply->created,
                      reply->id, object, (long long)reply->created);
    json_plan_string(&writer->json, reply->context.model, strlen(reply->context.model));
    json_plan_literal(&writer->json, ",\"choices\":[");
}

/* Leaves the object open. */
static void counts_plan(struct json_writer *json, uint64_t prompt_tokens, uint64_t output_tokens)
{
    json_plan_literal(json,
                      ",\"usage\":{\"prompt_tokens\":%" PRIu64 ",\"completion_tokens\":%" PRIu64
                      ",\"total_tokens\":%" PRIu64,
                      prompt_tokens, output_tokens, prompt_tokens + output_tokens);
}

/* Plans the JSON that comes after the last choice. */
static void usage_plan(struct reply_writer *writer)
{
    const struct api_reply *reply = writer->reply;
    json_plan_literal(&writer->json, "]");
    counts_plan(&writer->json, reply->usage.prompt_tokens, reply->usage.output_tokens);
    json_plan_literal(&writer->json, ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRIu64 "}",
                      reply->usage.cached_tokens);
    if (reply->options.is_chat)
        json_plan_literal(&writer->json,
                          ",\"completion_tokens_details\":{\"reasoning_tokens\":%" PRIu64 "}",
                          reply->usage.reasoning_tokens);
    json_plan_literal(&writer->json, "}}");
}

static void done_plan(struct reply_writer *writer)
{
    json_plan_literal(&writer->json, "data: [DONE]\n\n");
}

void choices_plan_begin(struct reply_writer *writer)
{
    if (!writer->reply->options.is_streamed)
        head_plan(writer);
}

void choices_plan_end(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    if (!options->is_streamed) {
        usage_plan(writer);
        return;
    }
    if (options->has_usage_chunk) {
        head_plan(writer);
        usage_plan(writer);
        json_plan_literal(&writer->json, "\n\n");
    }
    done_plan(writer);
}

void choices_plan_error(struct reply_writer *writer)
{
    json_plan_literal(&writer->json, "data: ");
    json_plan_value(&writer->json, openai_error_body(writer->reply->failure));
    json_plan_literal(&writer->json, "\n\n");
    done_plan(writer);
}

/* ---- One choice ---- */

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
    writer->logprobs = scored_tokens_of(writer, options->logprobs, reply_writer_shows_echo(writer));
    writer->logprobs.output = output_buffer_view(&writer->output);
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

/* As in vLLM, it is null if the model's own end token ended the choice. */
static void stop_reason_plan(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    const struct choice_finish *finish = &writer->finish;
    bool is_requested = false;
    for (uint32_t i = 0; i < options->stop_token_count; i++)
        is_requested |= options->stop_tokens[i] == finish->stop_token;
    json_plan_literal(&writer->json, ",\"stop_reason\":");
    if (finish->stop_string.size)
        json_plan_string(&writer->json, finish->stop_string.bytes, finish->stop_string.size);
    else if (is_requested)
        json_plan_literal(&writer->json, "%d", finish->stop_token);
    else
        json_plan_literal(&writer->json, "null");
}

static void finish_plan(struct reply_writer *writer)
{
    static const char *const reasons[] = {
        [TROUPE_FINISH_NONE] = "null",
        [TROUPE_FINISH_STOP] = "\"stop\"",
        [TROUPE_FINISH_LENGTH] = "\"length\"",
        [TROUPE_FINISH_TOOL_CALLS] = "\"tool_calls\"",
    };
    json_plan_literal(&writer->json, ",\"finish_reason\":%s", reasons[writer->finish.reason]);
    if (writer->finish.reason)
        stop_reason_plan(writer);
}

/* A chunk's own usage counts only its choice. */
static void chunk_end_plan(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    json_plan_literal(&writer->json, "]");
    if (options->has_usage_in_chunks) {
        counts_plan(&writer->json, writer->choice->prompt->usage.prompt_tokens,
                    options->has_no_output ? 0 : writer->choice->token_count);
        json_plan_literal(&writer->json, "}");
    } else if (options->has_usage_chunk) {
        json_plan_literal(&writer->json, ",\"usage\":null");
    }
    json_plan_literal(&writer->json, "}\n\n");
}

void choice_plan_open(struct reply_writer *writer, const char *name)
{
    const struct api_reply *reply = writer->reply;
    const struct reply_prompt *prompt = writer->choice->prompt;
    if (reply->options.is_streamed)
        head_plan(writer);
    else if (writer->deltas > 0)
        json_plan_literal(&writer->json, ",");
    json_plan_literal(&writer->json, "{\"index\":%td,\"%s\":",
                      (prompt - reply->prompts) * reply->options.choices +
                          (writer->choice - prompt->choices),
                      name);
}

void choice_plan_close(struct reply_writer *writer)
{
    const struct reply_options *options = &writer->reply->options;
    logprobs_plan(writer);
    finish_plan(writer);
    if (options->has_token_ids)
        tokens_plan(&writer->json, "token_ids", &writer->output.tokens);
    if (!writer->choice->has_begun)
        prompt_fields_plan(writer);
    json_plan_literal(&writer->json, "}");
    if (options->is_streamed)
        chunk_end_plan(writer);
}
