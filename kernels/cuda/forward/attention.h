/* The part of the forward pass that uses the KV cache: RoPE, and attention. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/host/gpu.h"

/* Call this first when the device opens. It sets up the step builder. */
void forward_attention_prepare(struct gpu *gpu);

void forward_rope_table(const struct gpu *gpu, const struct op *op);
/* These two return the arguments for the running step. The instruction ends in OP_ROPE_STORE. */
struct rope forward_rope(const struct gpu *gpu, const struct instruction *instruction);
struct attention forward_attention(const struct gpu *gpu, const struct op *op);
void forward_attend(const struct gpu *gpu, struct attention attention);
