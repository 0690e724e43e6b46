/* The shapes of the compiled program's values in the running step, and its weights' vectors. */
#pragma once

#include "kernels/cuda/host/gpu.h"

static inline const struct value *value_of(const struct gpu *gpu, value_id value)
{
    return &gpu->compiled.program.values[value];
}

static inline uint32_t row_count(const struct gpu *gpu, value_id value)
{
    return value_of(gpu, value)->rows == ROWS_TOKENS ? gpu->step.size.rows : gpu->step.size.samples;
}

static inline uint32_t row_width(const struct gpu *gpu, value_id value)
{
    return padded(value_of(gpu, value)->width);
}

static inline const float *vector_of(const struct gpu *gpu, weight_id weight)
{
    return weight == NO_WEIGHT ? NULL : gpu->weights[weight].vector;
}

/* With as many samples as rows, as in a graph, dropping rows would save nothing. OP_SELECT then
 * passes its input on, and the norm before the logits puts the rows in the samples' order. */
static inline bool keeps_all_rows(const struct gpu *gpu)
{
    return gpu->step.size.samples == gpu->step.size.rows;
}
