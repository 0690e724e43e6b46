/* A step as it goes round the actors: the scheduler plans it, the KV manager adds block tables,
 * executors add results, the scheduler labels those, and the detokenizer reads them. */
#pragma once

#include "actors/limits.h"

enum result_kind {
    RESULT_SKIP,           /* its sequence ended while the step ran, or it follows a wrong draft */
    RESULT_PROMPT_LOGPROB, /* the logprob of the next prompt token */
    RESULT_TOKEN,          /* output */
    RESULT_END_TOKEN,      /* output, and an end token */
    RESULT_LAST_TOKEN,     /* output, and all that there is room for */
    RESULT_NOT_FINITE,     /* the logits were not finite */
};

/* Whose a result is, and what it means for them. */
struct result_info {
    troupe_id id;
    uint32_t choice;
    enum result_kind kind;
};

struct step {
    uint32_t replica;
    uint64_t number;
    struct plan plan;
    struct plan_result *results;      /* max_samples for each rank; those of rank 0 count */
    struct result_info *result_infos; /* one for each sample */
};

/* The counts alone. */
struct plan step_largest_plan(const struct limits *limits);
/* NULL if memory ran out. */
struct step *step_new(const struct limits *limits, const troupe_allocator *allocator);
/* Accepts NULL. */
void step_free(struct step *step, const troupe_allocator *allocator);
