/* Buffers tokens and text, and packs them for the host. */
#include "actors/detokenizer/output_buffer.h"

#include <string.h>

struct output_buffer output_buffer_empty(const troupe_allocator *allocator, uint32_t choice,
                                         uint32_t top_logprob_count)
{
    struct buffer empty = {.allocator = allocator};
    return (struct output_buffer){
        .tokens = empty,
        .logprobs = empty,
        .top_logprobs = empty,
        .parts = reply_parts_empty(allocator),
        .calls.strings = empty,
        .stop_string = empty,
        .stop_token = -1,
        .top_logprob_count = top_logprob_count,
        .choice = choice,
    };
}

void output_buffer_free(struct output_buffer *output)
{
    buffer_free(&output->tokens);
    buffer_free(&output->logprobs);
    buffer_free(&output->top_logprobs);
    reply_parts_free(&output->parts);
    buffer_free(&output->calls.strings);
    buffer_free(&output->stop_string);
}

void output_buffer_add_part(struct output_buffer *output, troupe_part part)
{
    size_t count_before = output->calls.whole_count;
    reply_parts_add(&output->parts, part);
    call_buffer_add(&output->calls, part);
    output->call_count += output->calls.whole_count > count_before;
}

static bool ending_take(struct output_buffer *output, const troupe_output *more)
{
    output->finish_reason = more->finish_reason;
    output->stop_token = more->stop_token;
    return !more->stop_string ||
           buffer_append(&output->stop_string, more->stop_string, strlen(more->stop_string) + 1);
}

bool output_buffer_append(struct output_buffer *output, const troupe_output *more)
{
    size_t count = more->token_count;
    for (size_t i = 0; i < more->part_count; i++)
        output_buffer_add_part(output, more->parts[i]);
    output->reasoning_token_count += more->reasoning_token_count;
    return !output_buffer_has_failed(output) &&
           (!more->finish_reason || ending_take(output, more)) &&
           buffer_append(&output->tokens, more->tokens, count * sizeof *more->tokens) &&
           buffer_append(&output->logprobs, more->logprobs, count * sizeof *more->logprobs) &&
           buffer_append(&output->top_logprobs, more->top_logprobs,
                         count * output->top_logprob_count * sizeof *more->top_logprobs);
}

void output_buffer_clear(struct output_buffer *output)
{
    buffer_truncate(&output->tokens, 0);
    buffer_truncate(&output->logprobs, 0);
    buffer_truncate(&output->top_logprobs, 0);
    reply_parts_truncate(&output->parts, 0);
    call_buffer_clear(&output->calls);
    buffer_truncate(&output->stop_string, 0);
    output->stop_token = -1;
    output->reasoning_token_count = 0;
    output->finish_reason = TROUPE_FINISH_NONE;
}

size_t output_buffer_packed_bytes(const struct output_buffer *output)
{
    /* The text and the reasoning together are no longer than the parts' strings. Each of the three
     * ends in a NUL. */
    size_t text_bytes = 2 * output->parts.strings.size + 3;
    return sizeof(troupe_output) + reply_parts_count(&output->parts) * sizeof(troupe_part) +
           output->calls.whole_count * sizeof(troupe_tool_call) + output->tokens.size +
           output->logprobs.size + output->top_logprobs.size + output->calls.whole_size +
           output->stop_string.size + text_bytes;
}

static void parts_copy_out(const struct reply_parts *parts, troupe_part *out, char **next)
{
    struct reply_parts copy = *parts;
    copy.strings.bytes = buffer_copy_out(&parts->strings, next);
    *(*next)++ = '\0';
    for (size_t i = 0; i < reply_parts_count(parts); i++)
        out[i] = reply_parts_get(&copy, i);
}

/* Joins the text of all the parts of one kind at `*next`, and advances that. */
static const char *parts_join(const troupe_output *output, troupe_part_kind kind, size_t *size,
                              char **next)
{
    const char *text = *next;
    for (size_t i = 0; i < output->part_count; i++) {
        if (output->parts[i].kind == kind)
            *next = mempcpy(*next, output->parts[i].text, output->parts[i].text_size);
    }
    *size = (size_t)(*next - text);
    *(*next)++ = '\0';
    return text;
}

const troupe_output *output_buffer_pack(const struct output_buffer *output, void *block)
{
    troupe_output *packed = block;
    *packed = (troupe_output){
        .token_count = output_buffer_token_count(output),
        .top_logprob_count = output->top_logprob_count,
        .choice = output->choice,
        .finish_reason = output->finish_reason,
        .tool_call_count = output->calls.whole_count,
        .part_count = reply_parts_count(&output->parts),
        .stop_token = output->stop_token,
        .reasoning_token_count = output->reasoning_token_count,
    };
    troupe_part *parts = (troupe_part *)(packed + 1);
    troupe_tool_call *calls = (troupe_tool_call *)(parts + packed->part_count);
    char *next = (char *)(calls + packed->tool_call_count);
    packed->parts = parts;
    packed->tool_calls = calls;
    packed->tokens = buffer_copy_out(&output->tokens, &next);
    packed->logprobs = buffer_copy_out(&output->logprobs, &next);
    packed->top_logprobs = buffer_copy_out(&output->top_logprobs, &next);
    /* Text comes last, as it needs no alignment. */
    parts_copy_out(&output->parts, parts, &next);
    call_buffer_copy_out(&output->calls, calls, &next);
    if (output->stop_string.size)
        packed->stop_string = buffer_copy_out(&output->stop_string, &next);
    packed->reasoning = parts_join(packed, TROUPE_PART_REASONING, &packed->reasoning_size, &next);
    packed->text = parts_join(packed, TROUPE_PART_TEXT, &packed->text_size, &next);
    return packed;
}
