/* The part of the forward pass that treats each row alone. Consecutive operations wait in
 * gpu->chain, and then take one launch. */
#pragma once

#include "kernels/cuda/host/gpu.h"

/* The operands of an OP_NORM. */
struct rms_norm forward_norm(const struct gpu *gpu, const struct op *op);

/* Queues an OP_NORM, OP_ADD, OP_SCALE or OP_COMBINE, with its result going to `output`. */
void forward_rows_queue(struct gpu *gpu, const struct op *op, void *output);
/* Queues a norm whose result is in the stream's dtype. */
void forward_rows_queue_norm(struct gpu *gpu, struct rms_norm norm, uint32_t rows);
/* Launches what is queued. Call this before any other launch. */
void forward_rows_flush(struct gpu *gpu);
