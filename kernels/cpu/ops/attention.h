/* Causal attention over the paged cache, spread over the pool. */
#pragma once

#include "kernels/cpu/state.h"

/* Failure shows in the device's workspace. */
struct attention *attention_new(struct cpu *cpu);

/* As `attend` in device_ops. */
void attention_attend(struct device *device, uint32_t layer, uint32_t window);
