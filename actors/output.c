/* Gathers tokens and text, and packs them for the host. */
#include "actors/output.h"

struct output output_empty(const troupe_allocator *allocator, uint32_t choice,
                           uint32_t top_logprob_count)
{
    struct buffer empty = {.allocator = allocator};
    return (struct output){empty, empty, empty, empty, top_logprob_count, .choice = choice};
}

void output_free(struct output *output)
{
    buffer_free(&output->text);
    buffer_free(&output->tokens);
    buffer_free(&output->logprobs);
    buffer_free(&output->top_logprobs);
}

bool output_append(struct output *output, const troupe_output *more)
{
    size_t count = more->token_count;
    output->finish_reason = more->finish_reason;
    return buffer_append(&output->text, more->text, more->text_size) &&
           buffer_append(&output->tokens, more->tokens, count * sizeof *more->tokens) &&
           buffer_append(&output->logprobs, more->logprobs, count * sizeof *more->logprobs) &&
           buffer_append(&output->top_logprobs, more->top_logprobs,
                         count * output->top_logprob_count * sizeof *more->top_logprobs);
}

void output_clear(struct output *output)
{
    buffer_truncate(&output->text, 0);
    buffer_truncate(&output->tokens, 0);
    buffer_truncate(&output->logprobs, 0);
    buffer_truncate(&output->top_logprobs, 0);
    output->finish_reason = TROUPE_FINISH_NONE;
}

size_t output_packed_bytes(const struct output *output)
{
    return sizeof(troupe_output) + output->tokens.size + output->logprobs.size +
           output->top_logprobs.size + output->text.size + 1;
}

const troupe_output *output_pack(const struct output *output, void *block)
{
    troupe_output *packed = block;
    *packed = (troupe_output){
        .text_size = output->text.size,
        .token_count = output_token_count(output),
        .top_logprob_count = output->top_logprob_count,
        .choice = output->choice,
        .finish_reason = output->finish_reason,
    };
    char *next = (char *)(packed + 1);
    packed->tokens = buffer_copy_out(&output->tokens, &next);
    packed->logprobs = buffer_copy_out(&output->logprobs, &next);
    packed->top_logprobs = buffer_copy_out(&output->top_logprobs, &next);
    packed->text = buffer_copy_out(&output->text, &next); /* last, as it needs no alignment */
    *next = '\0';
    return packed;
}
