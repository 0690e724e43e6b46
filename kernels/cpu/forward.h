/* Compiles the device's program, and runs it over a step. */
#pragma once

#include "kernels/cpu/state.h"

enum {
    /* Logits are made for this many samples at a time, so their memory does not grow with a plan.
     */
    LOGIT_ROWS = 48,
};

/* Also allocates all the workspace that steps need. */
bool forward_prepare(struct cpu *cpu, struct error *error);

/* Over cpu->step, which has at least one token. */
void forward_run(struct cpu *cpu);
/* One instruction of that. It has finished when the call returns. */
void forward_run_instruction(struct cpu *cpu, const struct instruction *instruction);
