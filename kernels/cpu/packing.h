/* Lays quantized matrices out as struct packed, in the device's own memory.
 * Failure shows in the device's `weight_memory`. */
#pragma once

#include "kernels/cpu/state.h"

/* Packs a tensor that is already quantized. */
struct packed packing_copy(struct cpu *cpu, const struct tensor *tensor);
/* Rounds a matrix to FP8, with a scale for each row. */
struct packed packing_round(struct cpu *cpu, const struct matrix *matrix);
