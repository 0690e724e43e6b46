/* Compiles the device's program, and runs it over a step. */
#pragma once

#include "kernels/cpu/state.h"

enum {
    /* Logits are computed for this many samples at a time, which bounds their memory. */
    LOGIT_ROWS = 48,
};

/* Also allocates all the workspace that steps need. */
bool forward_prepare(struct cpu *cpu, struct error *error);

/* Runs the program over cpu->step, which has at least one token. */
void forward_run(struct cpu *cpu);
/* Runs one instruction over cpu->step, and returns when it has finished. */
void forward_run_instruction(struct cpu *cpu, const struct instruction *instruction);
