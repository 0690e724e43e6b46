/* A troupe_output while it is still growing. */
#pragma once

#include "runtime/buffer.h"

struct output_buffer {
    struct buffer text;
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer top_logprobs;
    struct buffer reasoning;
    struct buffer calls; /* for each: its id, name and arguments, all ending in NUL */
    uint32_t top_logprob_count;
    uint32_t choice;
    troupe_finish_reason finish_reason;
};

struct output_buffer output_buffer_empty(const troupe_allocator *allocator, uint32_t choice,
                                         uint32_t top_logprob_count);
void output_buffer_free(struct output_buffer *output);

/* False if memory has run out for any of it, now or earlier. */
bool output_buffer_append(struct output_buffer *output, const troupe_output *more);
/* Empties the buffer, but keeps its choice and its memory. */
void output_buffer_clear(struct output_buffer *output);

static inline size_t output_buffer_token_count(const struct output_buffer *output)
{
    return output->tokens.size / sizeof(int32_t);
}

static inline bool output_buffer_is_empty(const struct output_buffer *output)
{
    return output->tokens.size + output->text.size + output->reasoning.size + output->calls.size ==
           0;
}

static inline bool output_buffer_has_failed(const struct output_buffer *output)
{
    return output->text.failed || output->reasoning.failed || output->calls.failed;
}

/* Packing copies all of the output into one allocation of output_buffer_packed_bytes. */
size_t output_buffer_packed_bytes(const struct output_buffer *output);
const troupe_output *output_buffer_pack(const struct output_buffer *output, void *block);
