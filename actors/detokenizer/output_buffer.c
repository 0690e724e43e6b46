/* Buffers tokens and text, and packs them for the host. */
#include "actors/detokenizer/output_buffer.h"

#include <string.h>

struct output_buffer output_buffer_empty(const troupe_allocator *allocator, uint32_t choice,
                                         uint32_t top_logprob_count)
{
    struct buffer empty = {.allocator = allocator};
    return (struct output_buffer){
        empty, empty, empty, empty, empty, empty, top_logprob_count, .choice = choice};
}

void output_buffer_free(struct output_buffer *output)
{
    buffer_free(&output->text);
    buffer_free(&output->tokens);
    buffer_free(&output->logprobs);
    buffer_free(&output->top_logprobs);
    buffer_free(&output->reasoning);
    buffer_free(&output->calls);
}

bool output_buffer_append(struct output_buffer *output, const troupe_output *more)
{
    size_t count = more->token_count;
    output->finish_reason = more->finish_reason;
    for (const troupe_tool_call *call = more->tool_calls;
         call && call < more->tool_calls + more->tool_call_count; call++) {
        buffer_append(&output->calls, call->id, strlen(call->id) + 1);
        buffer_append(&output->calls, call->name, strlen(call->name) + 1);
        buffer_append(&output->calls, call->arguments, strlen(call->arguments) + 1);
    }
    if (more->reasoning_size)
        buffer_append(&output->reasoning, more->reasoning, more->reasoning_size);
    return !output_buffer_has_failed(output) &&
           buffer_append(&output->text, more->text, more->text_size) &&
           buffer_append(&output->tokens, more->tokens, count * sizeof *more->tokens) &&
           buffer_append(&output->logprobs, more->logprobs, count * sizeof *more->logprobs) &&
           buffer_append(&output->top_logprobs, more->top_logprobs,
                         count * output->top_logprob_count * sizeof *more->top_logprobs);
}

void output_buffer_clear(struct output_buffer *output)
{
    buffer_truncate(&output->text, 0);
    buffer_truncate(&output->tokens, 0);
    buffer_truncate(&output->logprobs, 0);
    buffer_truncate(&output->top_logprobs, 0);
    buffer_truncate(&output->reasoning, 0);
    buffer_truncate(&output->calls, 0);
    output->finish_reason = TROUPE_FINISH_NONE;
}

static size_t call_count(const struct output_buffer *output)
{
    size_t strings = 0;
    for (size_t i = 0; i < output->calls.size; i++)
        strings += output->calls.bytes[i] == '\0';
    return strings / 3;
}

static const char *string_take(const char **next)
{
    const char *string = *next;
    *next += strlen(string) + 1;
    return string;
}

size_t output_buffer_packed_bytes(const struct output_buffer *output)
{
    return sizeof(troupe_output) + output->tokens.size + output->logprobs.size +
           output->top_logprobs.size + output->text.size + 1 + output->reasoning.size + 1 +
           call_count(output) * sizeof(troupe_tool_call) + output->calls.size;
}

const troupe_output *output_buffer_pack(const struct output_buffer *output, void *block)
{
    troupe_output *packed = block;
    *packed = (troupe_output){
        .text_size = output->text.size,
        .token_count = output_buffer_token_count(output),
        .top_logprob_count = output->top_logprob_count,
        .choice = output->choice,
        .finish_reason = output->finish_reason,
        .reasoning_size = output->reasoning.size,
        .tool_call_count = call_count(output),
    };
    troupe_tool_call *calls = (troupe_tool_call *)(packed + 1);
    packed->tool_calls = calls;
    char *next = (char *)(calls + packed->tool_call_count);
    packed->tokens = buffer_copy_out(&output->tokens, &next);
    packed->logprobs = buffer_copy_out(&output->logprobs, &next);
    packed->top_logprobs = buffer_copy_out(&output->top_logprobs, &next);
    /* Text comes last, as it needs no alignment. */
    const char *strings = buffer_copy_out(&output->calls, &next);
    for (size_t i = 0; i < packed->tool_call_count; i++) {
        calls[i].id = string_take(&strings);
        calls[i].name = string_take(&strings);
        calls[i].arguments = string_take(&strings);
    }
    packed->reasoning = buffer_copy_out(&output->reasoning, &next);
    *next++ = '\0';
    packed->text = buffer_copy_out(&output->text, &next);
    *next = '\0';
    return packed;
}
