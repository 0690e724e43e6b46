/* Multiplies rows by a weight, or groups of rows by a weight each, on the thread pool. */
#pragma once

#include "kernels/cpu/weight.h"

struct gemm {
    /* Rows starts[i] to starts[i + 1] - 1 are multiplied by weights[i], and starts[0] is 0. The
     * weights have one shape. A weight that has no rows is not read. */
    const struct weight *weights;
    const uint32_t *starts;
    uint32_t weight_count;
    struct rows inputs;
    const uint32_t *sources;   /* for each row, its row of `inputs`; NULL if they are the same */
    struct rows outputs;       /* the outputs of a weight's parts lie side by side */
    const struct op *epilogue; /* an OP_GATE or OP_ADD whose result is `outputs`, or NULL */
};

/* Failure shows in the device's workspace. */
struct gemm_memory *gemm_memory_new(struct cpu *cpu);

void gemm_run(const struct cpu *cpu, const struct gemm *gemm);
