/* One buffer for each of an output's arrays. */
#include "cli/api/output_buffer.h"

#include <string.h>
#include <sys/param.h>

enum {
    CALL_TREE_BYTES = 1024, /* the size of a call's JSON tree, apart from its text */
};

static void call_append(struct output_buffer *buffer, const troupe_tool_call *call)
{
    if (!buffer->tool_calls)
        buffer->tool_calls = alloc_check(json_array());
    json_array_append_new(
        buffer->tool_calls,
        alloc_check(json_pack("{ss ss s{ss ss}}", "id", call->id, "type", "function", "function",
                              "name", call->name, "arguments", call->arguments)));
    buffer->tool_call_bytes += CALL_TREE_BYTES + strlen(call->name) + strlen(call->arguments);
}

static void logprobs_append(struct output_buffer *buffer, const troupe_output *output,
                            uint32_t alternatives)
{
    buffer_append(&buffer->logprobs, output->logprobs,
                  output->token_count * sizeof *output->logprobs);
    buffer->top_logprob_count = MIN(alternatives, output->top_logprob_count);
    for (size_t i = 0; buffer->top_logprob_count && i < output->token_count; i++)
        buffer_append(&buffer->top_logprobs, output->top_logprobs + i * output->top_logprob_count,
                      buffer->top_logprob_count * sizeof *output->top_logprobs);
}

void output_buffer_append(struct output_buffer *buffer, const troupe_output *output,
                          struct output_buffer_detail detail)
{
    if (output->text_size)
        buffer_append(&buffer->text, output->text, output->text_size);
    if (output->reasoning_size)
        buffer_append(&buffer->reasoning, output->reasoning, output->reasoning_size);
    if (output->token_count && detail.has_tokens)
        buffer_append(&buffer->tokens, output->tokens,
                      output->token_count * sizeof *output->tokens);
    if (output->token_count && detail.logprobs >= 0)
        logprobs_append(buffer, output, (uint32_t)detail.logprobs);
    for (size_t i = 0; i < output->tool_call_count; i++)
        call_append(buffer, &output->tool_calls[i]);
    buffer->finish_reason = output->finish_reason;
}

troupe_output output_buffer_view(const struct output_buffer *buffer)
{
    return (troupe_output){
        .text = buffer->text.bytes,
        .text_size = buffer->text.size,
        .token_count = buffer->tokens.size / sizeof(int32_t),
        .tokens = (const int32_t *)buffer->tokens.bytes,
        .logprobs = (const float *)buffer->logprobs.bytes,
        .top_logprobs = (const troupe_logprob *)buffer->top_logprobs.bytes,
        .top_logprob_count = buffer->top_logprob_count,
        .finish_reason = buffer->finish_reason,
        .reasoning = buffer->reasoning.bytes,
        .reasoning_size = buffer->reasoning.size,
    };
}

size_t output_buffer_bytes(const struct output_buffer *buffer)
{
    return buffer->text.capacity + buffer->reasoning.capacity + buffer->tokens.capacity +
           buffer->logprobs.capacity + buffer->top_logprobs.capacity + buffer->tool_call_bytes;
}

void output_buffer_free(struct output_buffer *buffer)
{
    buffer_free(&buffer->text);
    buffer_free(&buffer->reasoning);
    buffer_free(&buffer->tokens);
    buffer_free(&buffer->logprobs);
    buffer_free(&buffer->top_logprobs);
    json_decref(buffer->tool_calls);
    *buffer = (struct output_buffer){0};
}
