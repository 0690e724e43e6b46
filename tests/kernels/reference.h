/* An interpreter of a toy's program in plain double precision, one token at a time. It shares no
 * code with the compiler or with any back end. */
#pragma once

#include "tests/kernels/toy.h"

/* What to round on the way, which shows how much error that explains. Zeroed for nothing. */
struct rounding {
    enum dtype activations; /* every result, if this has 16 bits */
    bool fp8_inputs;        /* of each matmul with a weight in FP8 */
    bool fp8_kv;
};

/* What one OP_ROUTE made of a token. */
struct reference_route {
    value_id value;
    uint32_t experts[MAX_PICKS];
    double weights[MAX_PICKS];
    double keys[MAX_EXPERTS];
    /* The picks would be the same if no key moved by as much as half of this. */
    double margin;
};

struct reference {
    struct rounding rounding;
    struct arena arena;
    struct program program;
    const struct toy_weight **weights; /* by weight_id */
    double **values;                   /* by value_id, with a row for each pick */
    double *keys[TOY_LAYERS];          /* by KV layer, as [head][position][element] */
    double *cached_values[TOY_LAYERS];
    double *scratch; /* has room for any row, or for a score at each position and a sink */
    uint32_t length;
    uint32_t position;
    struct reference_route routes[TOY_LAYERS]; /* of the latest token, in the program's order */
    uint32_t route_count;
};

/* For a sequence of at most `length` tokens. */
struct reference *reference_new(const struct toy *toy, uint32_t length, struct rounding rounding);
void reference_free(struct reference *reference);
/* Returns the logprobs after the token, which last until the next call. Every earlier position must
 * have been run. Running a position again replaces its token. */
const double *reference_step(struct reference *reference, uint32_t position, int32_t token);

/* The logprobs after each token, as [count][vocabulary], for the caller to free. */
double *reference_logprobs(const struct toy *toy, const int32_t *tokens, uint32_t count,
                           struct rounding rounding);

/* Replaces each token that is routed so near a tie that this rounding could change its experts. A
 * device must then pick what the reference picks. Exact ties, from `logit_levels`, stay. */
void reference_avoid_ties(const struct toy *toy, int32_t *tokens, uint32_t count,
                          struct rounding rounding);

void reference_log_softmax(double *values, uint32_t count);
