/* Compiles the device's program, and launches it over a step. */
#pragma once

#include "kernels/cuda/host/gpu.h"

/* Compiles the program, and chooses a kernel for each of its matmuls. */
bool forward_prepare(struct gpu *gpu, struct error *error);
/* Launches the program over gpu->step, except its OP_SAMPLE. */
void forward_launch(struct gpu *gpu);
