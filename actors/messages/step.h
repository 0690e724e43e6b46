/* One forward step, as it passes through the actors. The KV manager writes its block tables, the
 * scheduler its tokens, and the executors its results. The scheduler then says what each result
 * means, and the detokenizer reads them. */
#pragma once

#include "actors/limits.h"

enum result_kind {
    RESULT_SKIP,           /* its sequence ended while the step ran, or it follows a wrong draft */
    RESULT_PROMPT_LOGPROB, /* the logprob of the next prompt token */
    RESULT_TOKEN,          /* an output token */
    RESULT_END_TOKEN,      /* an output token that ends the sequence */
    RESULT_LAST_TOKEN,     /* an output token that reaches the length limit */
    RESULT_NOT_FINITE,     /* the logits were not finite */
};

/* Which sequence a result belongs to, and what it means. */
struct result_info {
    troupe_id id;
    uint32_t choice;
    enum result_kind kind;
};

struct step {
    uint32_t replica;
    uint64_t number;
    struct plan plan;
    struct plan_result *results;      /* max_samples for each rank; the scheduler uses rank 0's */
    struct result_info *result_infos; /* one for each sample */
};

/* A plan with every count at its maximum, and no arrays. */
struct plan step_largest_plan(const struct limits *limits);
/* NULL if memory ran out. */
struct step *step_new(const struct limits *limits, const troupe_allocator *allocator);
/* Accepts NULL. */
void step_free(struct step *step, const troupe_allocator *allocator);
