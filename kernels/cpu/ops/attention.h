/* Causal attention over the paged cache, spread over the thread pool. */
#pragma once

#include "kernels/cpu/state.h"

/* Failure shows in the device's workspace. */
struct attention *attention_new(struct cpu *cpu);

void attention_run(struct cpu *cpu, const struct op *op);
