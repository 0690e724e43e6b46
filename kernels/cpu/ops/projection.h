/* Products of the step's rows with a weight, spread over the pool. */
#pragma once

#include "kernels/cpu/weight.h"

/* Failure shows in the device's workspace. */
struct projection *projection_new(struct cpu *cpu);

/* norm(residual) for `count` rows from `first`. It lasts until the next call. */
struct rows projection_normalize(struct cpu *cpu, const struct weight *norm, uint32_t first,
                                 uint32_t count);

/* outputs[part] = inputs * that part of the weight */
void projection_store(struct cpu *cpu, const struct weight *weight, struct rows inputs,
                      uint32_t count, const struct rows *outputs);

/* As in device_ops. */
void projection_gated(struct device *device, const struct weight *norm,
                      const struct weight *gate_up);
void projection_residual(struct device *device, const struct weight *matrix);
