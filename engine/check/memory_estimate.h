/* A memory estimate: a device that holds nothing, and only keeps account of what it would. A rank
 * loads onto one just as onto the real thing, and so comes to the same pool, or the same error. */
#pragma once

#include "actors/executor/rank.h"

/* Its device has two operations: `memory` and `weight_load`. */
struct memory_estimate {
    struct device device;
    struct device_memory memory;
    uint64_t unloaded_bytes; /* the owner's to set: the weights, which are booked all at once */
};

/* A guess at what the driver and NCCL take on each GPU, beside what Troupe asks for. NCCL's part
 * alone is what a device that has opened, but not connected, has yet to lose. */
uint64_t memory_estimate_driver_bytes(const struct rank_config *rank_config);
uint64_t memory_estimate_nccl_bytes(const struct rank_config *rank_config);

/* Takes over the books of a device that has just opened. */
struct memory_estimate memory_estimate_copy(struct device *device);
/* Estimates those of a GPU that is not here. `shape` is its shard. */
struct memory_estimate memory_estimate_estimate_gpu(const struct device_shape *shape,
                                                    const struct rank_config *rank_config);
/* Gives it another size, of which nobody else has taken any but `taken_bytes`. */
void memory_estimate_resize(struct memory_estimate *memory_estimate, uint64_t total_bytes,
                            uint64_t taken_bytes);
