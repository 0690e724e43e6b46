/* Picks one row's experts from its logits, as kernels/routing.h defines it. */
#pragma once

#include "kernels/cpu/weight.h"

struct pick {
    uint32_t expert;
    float weight;
    uint32_t row; /* of the experts' results */
};

/* `op` is an OP_ROUTE. Sets the expert and the weight of each pick. */
void router_pick(const struct cpu *cpu, const struct op *op, const float *logits,
                 struct pick *picks);
