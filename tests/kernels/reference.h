/* A toy's forward pass in plain double precision, which shares no code with any back end. */
#pragma once

#include "tests/kernels/toy.h"

/* The logprobs after each token, as [count][vocabulary], for the caller to free.
 * With a 16-bit `activations`, every result on the way is rounded to it, which shows how much error
 * that format explains. */
double *reference_logprobs(const struct toy *toy, const int32_t *tokens, uint32_t count,
                           enum dtype activations);

void reference_log_softmax(double *values, uint32_t count);
