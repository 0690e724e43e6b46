/* Allocates the workspace. */
#pragma once

#include "kernels/cuda/host/gpu.h"

bool workspace_reserve(struct gpu *gpu, struct error *error);
/* Destroys the events; the memory goes with the context. */
void workspace_release(struct gpu *gpu);
