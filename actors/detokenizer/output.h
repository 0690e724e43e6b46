/* A troupe_output while it is still growing. */
#pragma once

#include "runtime/buffer.h"

struct output {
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

struct output output_empty(const troupe_allocator *allocator, uint32_t choice,
                           uint32_t top_logprob_count);
void output_free(struct output *output);

/* False if memory has run out for any of it, now or earlier. */
bool output_append(struct output *output, const troupe_output *more);
/* Forgets all but the choice, keeping the memory. */
void output_clear(struct output *output);

static inline size_t output_token_count(const struct output *output)
{
    return output->tokens.size / sizeof(int32_t);
}

static inline bool output_is_empty(const struct output *output)
{
    return output->tokens.size + output->text.size + output->reasoning.size + output->calls.size ==
           0;
}

static inline bool output_has_failed(const struct output *output)
{
    return output->text.failed || output->reasoning.failed || output->calls.failed;
}

/* Copies it all into one block of output_packed_bytes. */
size_t output_packed_bytes(const struct output *output);
const troupe_output *output_pack(const struct output *output, void *block);
