/* Accumulates the outputs of successive events. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/base/json.h"

/* Empty when zeroed. */
struct output_buffer {
    struct buffer text;
    struct buffer reasoning;
    struct buffer tokens;
    struct buffer logprobs;
    struct buffer top_logprobs;
    json_t *tool_calls; /* in OpenAI's shape, or NULL */
    size_t tool_call_bytes;
    uint32_t top_logprob_count;
    troupe_finish_reason finish_reason;
};

/* What to keep of each token. */
struct output_buffer_detail {
    bool has_tokens;
    int logprobs; /* the alternatives to keep; negative: no logprobs at all */
};

void output_buffer_append(struct output_buffer *buffer, const troupe_output *output,
                          struct output_buffer_detail detail);
/* A view of everything except the tool calls. */
troupe_output output_buffer_view(const struct output_buffer *buffer);
/* The memory that the buffer points to. */
size_t output_buffer_bytes(const struct output_buffer *buffer);
/* Leaves it empty and usable. */
void output_buffer_free(struct output_buffer *buffer);
