/* Puts a workload on an engine, and measures what comes back. */
#pragma once

#include "cli/base/buffer.h"
#include "cli/commands/session.h"

/* The cost of attending to some tokens. */
struct attention {
    double flops;
    double bytes; /* of KV */
};

/* The work done in some stretches of time. */
struct work {
    double duration_s;
    uint64_t steps;
    uint64_t experts_read; /* by those steps, summed over the layers */
    uint64_t output_tokens;
    struct attention attention; /* of those output tokens */
};

struct measurement {
    struct work whole;
    struct work prefill; /* while some request awaited its first token */
    struct work decode;  /* while every request in flight had its first token */
    uint64_t prompt_tokens;
    uint64_t cached_tokens;
    uint64_t accepted_drafts;
    uint64_t output_digest; /* covers every token and its position, whatever the order of arrival */
    struct buffer first_token_s;    /* array of double */
    struct buffer between_tokens_s; /* array of double */
};

/* The attention of the last of `context` tokens, in all layers. */
struct attention token_attention(const troupe_info *info, uint64_t context);
/* sum += part * times */
void attention_add(struct attention *sum, struct attention part, double times);

/* Each prompt and seed is made from its index, counted from `first_index`. Free the measurement
 * even on failure. */
bool load_run(struct session *session, const struct workload *workload, uint32_t first_index,
              struct measurement *measurement, struct failure *failure);
void measurement_free(struct measurement *measurement);
