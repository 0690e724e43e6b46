/* The step's tokens as rows of activations: where each one belongs, and how it enters the residual
 * stream and the KV cache. */
#pragma once

#include "kernels/cpu/weight.h"

/* Failure shows in the device's workspace. */
struct tokens *tokens_new(struct cpu *cpu);

/* As in device_ops. */
void tokens_embed(struct device *device, const struct weight *table);
void tokens_project_qkv(struct device *device, uint32_t layer, struct qkv_weights weights);

/* Keeps only the rows that are sampled, in their order. Once the last layer has attended, nothing
 * reads the others again. A second call does nothing. */
void tokens_narrow(struct cpu *cpu);
