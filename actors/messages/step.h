/* A step as it goes round the actors: the scheduler plans it, the KV manager adds block tables,
 * executors add results, the scheduler labels those, and the detokenizer reads them. */
#pragma once

#include "actors/limits.h"

enum label_kind {
    LABEL_SKIP,   /* its sequence ended while the step ran, or it follows a wrong draft */
    LABEL_SCORE,  /* the logprob of the next prompt token */
    LABEL_TOKEN,  /* output */
    LABEL_END,    /* output, and an end token */
    LABEL_LAST,   /* output, and all that there is room for */
    LABEL_FAILED, /* the logits were not finite */
};

/* Whose a result is, and what it means for them. */
struct label {
    troupe_id id;
    uint32_t choice;
    enum label_kind kind;
};

struct step {
    uint32_t replica;
    uint64_t number;
    struct plan plan;
    struct plan_result *results; /* max_samples for each rank; those of rank 0 count */
    struct label *labels;        /* one for each sample */
};

/* The counts alone. */
struct plan step_largest_plan(const struct limits *limits);
/* NULL if memory ran out. */
struct step *step_new(const struct limits *limits, const troupe_allocator *allocator);
/* Accepts NULL. */
void step_free(struct step *step, const troupe_allocator *allocator);
