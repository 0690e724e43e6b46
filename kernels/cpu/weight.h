/* Weights on the CPU. Matrices stay where they are mapped; vectors are small, so they are widened
 * to float32 once. */
#pragma once

#include "kernels/cpu/state.h"

struct weight {
    uint32_t part_count;
    struct matrix parts[WEIGHT_MAX_PARTS];
    const float *biases[WEIGHT_MAX_PARTS]; /* NULL for none */
    const float *scales;                   /* of a norm, which has no parts */
};

const struct weight *weight_load(struct device *device, const struct weight_source *source,
                                 struct error *error);
