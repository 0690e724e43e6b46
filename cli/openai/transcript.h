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
    uint32_t top_logprob_count;
    troupe_finish_reason finish_reason;
};

void transcript_append(struct transcript *transcript, const troupe_output *output);
/* All but the calls. */
troupe_output transcript_view(const struct transcript *transcript);
/* Leaves it empty and usable. */
void transcript_free(struct transcript *transcript);
