/* One buffer for each of an output's arrays. */
#include "cli/api/output_buffer.h"

#include <string.h>
#include <sys/param.h>

/* A part, with offsets into `strings`. A call's id comes before its name. */
struct stored_part {
    troupe_part_kind kind;
    size_t start;
    size_t text_start;
    size_t text_size;
};

size_t output_buffer_part_count(const struct output_buffer *buffer)
{
    return buffer->parts.size / sizeof(struct stored_part);
}

troupe_part output_buffer_part(const struct output_buffer *buffer, size_t index)
{
    const struct stored_part *part = (const struct stored_part *)buffer->parts.bytes + index;
    const char *strings = buffer->strings.bytes;
    return (troupe_part){part->kind, strings + part->text_start, part->text_size,
                         part->kind == TROUPE_PART_CALL ? strings + part->start : NULL};
}

bool output_buffer_has(const struct output_buffer *buffer, troupe_part_kind kind)
{
    for (size_t i = 0; i < output_buffer_part_count(buffer); i++) {
        if (output_buffer_part(buffer, i).kind == kind)
            return true;
    }
    return false;
}

static void part_append(struct output_buffer *buffer, const troupe_part *part)
{
    size_t count = output_buffer_part_count(buffer);
    struct stored_part *last = count ? (struct stored_part *)buffer->parts.bytes + count - 1 : NULL;
    if (last && last->kind == part->kind && part->kind != TROUPE_PART_CALL) {
        last->text_size += part->text_size;
    } else {
        if (last)
            buffer_append(&buffer->strings, "", 1);
        struct stored_part stored = {part->kind, buffer->strings.size, 0, part->text_size};
        if (part->call_id)
            buffer_append(&buffer->strings, part->call_id, strlen(part->call_id) + 1);
        stored.text_start = buffer->strings.size;
        buffer_append(&buffer->parts, &stored, sizeof stored);
    }
    buffer_append(&buffer->strings, part->text, part->text_size);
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
    for (size_t i = 0; i < output->part_count; i++)
        part_append(buffer, &output->parts[i]);
    if (output->token_count && detail.has_tokens)
        buffer_append(&buffer->tokens, output->tokens,
                      output->token_count * sizeof *output->tokens);
    if (output->token_count && detail.logprobs >= 0)
        logprobs_append(buffer, output, (uint32_t)detail.logprobs);
    buffer->finish.reason = output->finish_reason;
    buffer->finish.stop_token = output->stop_token;
    if (output->stop_string)
        buffer_append_text(&buffer->finish.stop_string, output->stop_string);
}

troupe_output output_buffer_view(const struct output_buffer *buffer)
{
    return (troupe_output){
        .token_count = buffer->tokens.size / sizeof(int32_t),
        .tokens = (const int32_t *)buffer->tokens.bytes,
        .logprobs = (const float *)buffer->logprobs.bytes,
        .top_logprobs = (const troupe_logprob *)buffer->top_logprobs.bytes,
        .top_logprob_count = buffer->top_logprob_count,
    };
}

size_t output_buffer_bytes(const struct output_buffer *buffer)
{
    return buffer->parts.capacity + buffer->strings.capacity + buffer->tokens.capacity +
           buffer->logprobs.capacity + buffer->top_logprobs.capacity +
           buffer->finish.stop_string.capacity;
}

void output_buffer_free(struct output_buffer *buffer)
{
    buffer_free(&buffer->parts);
    buffer_free(&buffer->strings);
    buffer_free(&buffer->tokens);
    buffer_free(&buffer->logprobs);
    buffer_free(&buffer->top_logprobs);
    buffer_free(&buffer->finish.stop_string);
    *buffer = (struct output_buffer){0};
}
