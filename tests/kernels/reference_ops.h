/* What the files of the reference share. */
#pragma once

#include <math.h>

#include "tests/kernels/reference.h"

static inline double rounded(const struct reference *reference, double value)
{
    enum dtype dtype = reference->rounding.activations;
    return dtype == DTYPE_FLOAT32 ? value : number_round(value, dtype);
}

static inline double capped(double value, double cap)
{
    return cap == 0 ? value : cap * tanh(value / cap);
}

static inline double sigmoid(double value)
{
    return 1 / (1 + exp(-value));
}

/* NULL for NO_WEIGHT. */
static inline const float *reference_vector(const struct reference *reference, weight_id id)
{
    return id == NO_WEIGHT ? NULL : reference->weights[id]->parts[0].values;
}

/* The values share one scale, which takes the largest to 448. */
void reference_round_to_fp8(double *values, size_t count);
/* outputs = rms(inputs) * weights * the operation's scale. `weights` may be NULL. */
void reference_normalize(const struct reference *reference, const struct op *op, double *outputs,
                         const double *inputs, const float *weights, uint32_t count);
void reference_multiply(const struct reference *reference, double *outputs, const double *inputs,
                        weight_id id);

void reference_rope_table(const struct reference *reference, const struct op *op);
void reference_rope_store(const struct reference *reference, const struct op *op);
void reference_attend(const struct reference *reference, const struct op *op);

void reference_route(struct reference *reference, const struct op *op);
void reference_experts(const struct reference *reference, const struct op *op);
void reference_combine(const struct reference *reference, const struct op *op);
