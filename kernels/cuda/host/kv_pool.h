/* The memory of the KV caches. */
#pragma once

#include "kernels/cuda/host/gpu.h"

bool kv_pool_allocate(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks, struct error *error);
