/* A device that allocates nothing, and only counts the memory that it would use. A rank loads onto
 * it as onto a real one, and so arrives at the same KV pool, or the same error. */
#pragma once

#include "actors/executor/rank.h"

/* Its device has two operations: `memory` and `weight_load`. */
struct memory_estimate {
    struct device device;
    struct device_memory memory;
    uint64_t
        unloaded_bytes; /* of all the weights. The owner sets it, and the first load takes it */
};

/* A guess at what the driver and NCCL take on each GPU, beside what Troupe asks for. */
uint64_t estimate_driver_bytes(const struct rank_config *config);
/* NCCL's part of that, which a device that has opened but not connected has yet to lose. */
uint64_t estimate_nccl_bytes(const struct rank_config *config);

/* Starts from the figures of a device that has just opened. */
struct memory_estimate estimate_from_device(struct device *device);
/* Starts from the figures that a GPU would have, if it were here and had just opened. */
bool estimate_from_program(struct memory_estimate *estimate, const struct device_config *config,
                           struct error *error);
/* Gives the device another size, of which others have taken `taken_bytes`. */
void estimate_resize(struct memory_estimate *estimate, uint64_t total_bytes, uint64_t taken_bytes);
