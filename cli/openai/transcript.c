/* One buffer for each of an output's arrays. */
#include "cli/openai/transcript.h"

#include <string.h>
#include <sys/param.h>

enum {
    CALL_TREE_BYTES = 1024, /* jansson's values, apart from their text */
};

static void call_append(struct transcript *transcript, const troupe_tool_call *call)
{
    if (!transcript->tool_calls)
        transcript->tool_calls = heap_check(json_array());
    json_array_append_new(
        transcript->tool_calls,
        heap_check(json_pack("{ss ss s{ss ss}}", "id", call->id, "type", "function", "function",
                             "name", call->name, "arguments", call->arguments)));
    transcript->tool_call_bytes += CALL_TREE_BYTES + strlen(call->name) + strlen(call->arguments);
}

static void logprobs_append(struct transcript *transcript, const troupe_output *output,
                            uint32_t alternatives)
{
    buffer_append(&transcript->logprobs, output->logprobs,
                  output->token_count * sizeof *output->logprobs);
    transcript->top_logprob_count = MIN(alternatives, output->top_logprob_count);
    for (size_t i = 0; transcript->top_logprob_count && i < output->token_count; i++)
        buffer_append(&transcript->top_logprobs,
                      output->top_logprobs + i * output->top_logprob_count,
                      transcript->top_logprob_count * sizeof *output->top_logprobs);
}

void transcript_append(struct transcript *transcript, const troupe_output *output,
                       struct transcript_detail detail)
{
    if (output->text_size)
        buffer_append(&transcript->text, output->text, output->text_size);
    if (output->reasoning_size)
        buffer_append(&transcript->reasoning, output->reasoning, output->reasoning_size);
    if (output->token_count && detail.has_tokens)
        buffer_append(&transcript->tokens, output->tokens,
                      output->token_count * sizeof *output->tokens);
    if (output->token_count && detail.logprobs >= 0)
        logprobs_append(transcript, output, (uint32_t)detail.logprobs);
    for (size_t i = 0; i < output->tool_call_count; i++)
        call_append(transcript, &output->tool_calls[i]);
    transcript->finish_reason = output->finish_reason;
}

troupe_output transcript_view(const struct transcript *transcript)
{
    return (troupe_output){
        .text = transcript->text.bytes,
        .text_size = transcript->text.size,
        .token_count = transcript->tokens.size / sizeof(int32_t),
        .tokens = (const int32_t *)transcript->tokens.bytes,
        .logprobs = (const float *)transcript->logprobs.bytes,
        .top_logprobs = (const troupe_logprob *)transcript->top_logprobs.bytes,
        .top_logprob_count = transcript->top_logprob_count,
        .finish_reason = transcript->finish_reason,
        .reasoning = transcript->reasoning.bytes,
        .reasoning_size = transcript->reasoning.size,
    };
}

size_t transcript_bytes(const struct transcript *transcript)
{
    return transcript->text.capacity + transcript->reasoning.capacity +
           transcript->tokens.capacity + transcript->logprobs.capacity +
           transcript->top_logprobs.capacity + transcript->tool_call_bytes;
}

void transcript_free(struct transcript *transcript)
{
    buffer_free(&transcript->text);
    buffer_free(&transcript->reasoning);
    buffer_free(&transcript->tokens);
    buffer_free(&transcript->logprobs);
    buffer_free(&transcript->top_logprobs);
    json_decref(transcript->tool_calls);
    *transcript = (struct transcript){0};
}
