/* Allocates the workspace and the KV pool. */
#pragma once

#include "kernels/cuda/host/gpu.h"

bool workspace_reserve(struct gpu *gpu, struct error *error);
bool workspace_add_pool(struct gpu *gpu, uint32_t blocks, uint32_t swap_blocks,
                        struct error *error);
/* Destroys the events; the memory goes with the context. */
void workspace_release(struct gpu *gpu);
