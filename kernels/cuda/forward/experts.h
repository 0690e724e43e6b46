/* The part of the forward pass that routes rows to experts, and multiplies them there. */
#pragma once

#include "kernels/cuda/host/gpu.h"

/* Call this at open for each OP_LINEAR by experts. It puts their weights in one stack. */
bool forward_experts_prepare(struct gpu *gpu, const struct op *op, struct error *error);

void forward_route(struct gpu *gpu, const struct instruction *instruction);
void forward_experts(struct gpu *gpu, const struct instruction *instruction);
