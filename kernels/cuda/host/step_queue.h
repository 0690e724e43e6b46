/* The steps in flight, and the CUDA graphs that small steps replay. */
#pragma once

#include "kernels/cuda/host/gpu.h"

/* The memory that the driver will still take for graphs and code. */
uint64_t step_queue_reserve_bytes(const struct gpu *gpu);
bool step_queue_warm_up(struct gpu *gpu, struct error *error);
void step_queue_launch(struct gpu *gpu, const struct plan *plan, struct plan_result *results);
enum device_poll step_queue_poll(struct gpu *gpu, struct error *error);
/* Waits for the stream, and destroys the graphs. Another warm-up may follow. */
void step_queue_drain(struct gpu *gpu);
