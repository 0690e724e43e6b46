/* Weights on the CPU. Plain matrices stay where they were read to, and quantized ones are packed
 * into a copy. Vectors are small, so they are widened to float32 once. */
#pragma once

#include "kernels/cpu/state.h"

struct weight {
    uint32_t part_count;
    bool takes_fp8;                         /* its inputs are rounded to that */
    struct matrix parts[WEIGHT_MAX_PARTS];  /* one with no bytes is only the shape of */
    struct packed packed[WEIGHT_MAX_PARTS]; /* this */
    const float *biases[WEIGHT_MAX_PARTS];  /* NULL for none */
    const float *scales;                    /* of a norm, which has no parts */
};

/* As in device_ops. */
bool weight_load(struct device *device, weight_id id, const struct weight_source *source,
                 struct error *error);
