/* Accumulates the outputs of successive events. */
#pragma once

#include "cli/base/buffer.h"

struct choice_finish {
    troupe_finish_reason reason; /* TROUPE_FINISH_NONE until the choice has ended */
    struct buffer stop_string;   /* the stop string that ended it, or empty */
    int32_t stop_token;          /* the token that ended it, or -1 */
};

/* Empty when zeroed. */
struct output_buffer {
    struct buffer parts;
    struct buffer strings; /* the parts' texts and ids, each with a NUL after it */
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer top_logprobs;
    uint32_t top_logprob_count;
    struct choice_finish finish;
};

/* What to keep of each token. */
struct output_buffer_detail {
    bool has_tokens;
    int logprobs; /* the alternatives to keep; negative: no logprobs at all */
};

void output_buffer_append(struct output_buffer *buffer, const troupe_output *output,
                          struct output_buffer_detail detail);

/* Neighbouring parts differ in kind, unless both are calls. A part points into the buffer. */
size_t output_buffer_part_count(const struct output_buffer *buffer);
troupe_part output_buffer_part(const struct output_buffer *buffer, size_t index);
bool output_buffer_has(const struct output_buffer *buffer, troupe_part_kind kind);
/* A view of the tokens and their logprobs. */
troupe_output output_buffer_view(const struct output_buffer *buffer);

/* The memory that the buffer points to. */
size_t output_buffer_bytes(const struct output_buffer *buffer);
/* Leaves it empty and usable. */
void output_buffer_free(struct output_buffer *buffer);
