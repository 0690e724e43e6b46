/* From logits to a plan's results, and the penalty counts that slots keep. */
#pragma once

#include "kernels/cpu/state.h"
#include "kernels/range.h"

/* Failure shows in the device's workspace. */
struct sampler *sampler_new(struct cpu *cpu);

/* Gives the results of these samples, whose logits start at row 0 of the operation's input. */
void sampler_run(struct cpu *cpu, const struct op *op, struct range samples);
