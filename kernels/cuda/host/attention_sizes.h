/* The sizes of the KV cache and of attention's workspace. This needs no CUDA. */
#pragma once

#include "kernels/cuda/host/step_builder.h"
#include "kernels/program/block_layout.h"

struct block_layout kv_layout(const struct device_config *config, enum dtype dtype);
/* The KV of one token in all caches. */
uint64_t kv_token_bytes(const struct device_config *config, enum dtype dtype);

/* Attention's results for the segments that are computed separately. */
uint64_t partials_bytes(const struct program *program, const struct step_builder *builder);
