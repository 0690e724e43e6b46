/* A toy's forward pass in plain double precision, which shares no code with any back end. */
#pragma once

#include "tests/kernels/toy.h"

/* What to round on the way, which shows how much error that explains. Zeroed for nothing. */
struct rounding {
    enum dtype activations; /* every result, if this has 16 bits */
    bool fp8_inputs;        /* of each matmul with a weight in FP8 */
    bool fp8_kv;
};

/* The logprobs after each token, as [count][vocabulary], for the caller to free. */
double *reference_logprobs(const struct toy *toy, const int32_t *tokens, uint32_t count,
                           struct rounding rounding);

void reference_log_softmax(double *values, uint32_t count);
