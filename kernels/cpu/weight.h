/* Weights on the CPU. Plain matrices stay where they were read to, and quantized ones are packed
 * into a copy. Vectors are small, so they are widened to float32 once. */
#pragma once

#include "kernels/cpu/state.h"

struct weight {
    uint32_t part_count;
    bool takes_fp8;                         /* its inputs are rounded to FP8 */
    bool takes_pairs;                       /* or to bfloat16 pairs */
    struct matrix parts[WEIGHT_MAX_PARTS];  /* a packed part has only its shape here */
    struct packed packed[WEIGHT_MAX_PARTS]; /* zeroed for a plain part */
    const float *biases[WEIGHT_MAX_PARTS];  /* NULL for none */
    const float *scales;                    /* of a vector, which has no parts */
};

/* As in device_ops. */
bool weight_load(struct device *device, weight_id id, const struct weight_source *source,
                 struct error *error);
