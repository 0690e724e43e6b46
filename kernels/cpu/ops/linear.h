/* An OP_LINEAR by one weight, with its norm, its collective, and an OP_GATE or OP_ADD after it. */
#pragma once

#include "kernels/cpu/state.h"
#include "kernels/range.h"

/* Whether the OP_LINEAR's own result needs a buffer. This holds for experts too. */
bool linear_stores_result(const struct instruction *instruction);
/* Takes these rows of the instruction's input, and writes each result from row 0. */
void linear_run(struct cpu *cpu, const struct instruction *instruction, struct range rows);
