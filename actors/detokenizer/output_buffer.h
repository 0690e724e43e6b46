/* A troupe_output while it is still growing. Its text, reasoning and whole calls are derived from
 * its parts. */
#pragma once

#include "actors/detokenizer/call_buffer.h"
#include "text/reply/reply_parts.h"

struct output_buffer {
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer top_logprobs;
    struct reply_parts parts;
    struct call_buffer calls;
    struct buffer stop_string;
    int32_t stop_token;
    uint32_t reasoning_token_count;
    uint32_t call_count; /* the whole calls so far, with those that have been cleared */
    uint32_t top_logprob_count;
    uint32_t choice;
    troupe_finish_reason finish_reason;
};

struct output_buffer output_buffer_empty(const troupe_allocator *allocator, uint32_t choice,
                                         uint32_t top_logprob_count);
void output_buffer_free(struct output_buffer *output);

/* The part's text must have a NUL after it. */
void output_buffer_add_part(struct output_buffer *output, troupe_part part);
/* Appends the parts and tokens of `more`, and takes its ending if it has a finish_reason. False if
 * memory has run out for any of the buffer, now or earlier. */
bool output_buffer_append(struct output_buffer *output, const troupe_output *more);
/* Empties the buffer, but keeps its choice, its memory and any call that is not whole yet. */
void output_buffer_clear(struct output_buffer *output);

static inline size_t output_buffer_token_count(const struct output_buffer *output)
{
    return output->tokens.size / sizeof(int32_t);
}

static inline bool output_buffer_is_empty(const struct output_buffer *output)
{
    return output->tokens.size == 0 && reply_parts_count(&output->parts) == 0;
}

static inline bool output_buffer_has_failed(const struct output_buffer *output)
{
    return reply_parts_has_failed(&output->parts) || output->calls.strings.failed;
}

/* Packing copies all of the output into one allocation of output_buffer_packed_bytes. */
size_t output_buffer_packed_bytes(const struct output_buffer *output);
const troupe_output *output_buffer_pack(const struct output_buffer *output, void *block);
