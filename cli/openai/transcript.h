/* Outputs joined end to end. */
#pragma once

#include "cli/base/heap.h"
#include "cli/base/json.h"

/* Empty when zeroed. */
struct transcript {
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
struct transcript_detail {
    bool has_tokens;
    int logprobs; /* the alternatives to keep; negative: no logprobs at all */
};

void transcript_append(struct transcript *transcript, const troupe_output *output,
                       struct transcript_detail detail);
/* All but the calls. */
troupe_output transcript_view(const struct transcript *transcript);
/* The memory that it points to. */
size_t transcript_bytes(const struct transcript *transcript);
/* Leaves it empty and usable. */
void transcript_free(struct transcript *transcript);
