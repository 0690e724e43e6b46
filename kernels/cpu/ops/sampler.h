/* From the last residual stream to a plan's results, and the penalty counts that slots keep. */
#pragma once

#include "kernels/cpu/weight.h"

/* Failure shows in the device's workspace. */
struct sampler *sampler_new(struct cpu *cpu);

/* As `sample` in device_ops. */
void sampler_sample(struct device *device, const struct weight *norm, const struct weight *head);
