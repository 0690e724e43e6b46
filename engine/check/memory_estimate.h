/* A ledger: a device that holds nothing, and only keeps account of what it would. A rank loads onto
 * one just as onto the real thing, and so comes to the same pool, or the same error. */
#pragma once

#include "actors/executor/rank.h"

/* Its device has two operations: `memory` and `weight_load`. */
struct ledger {
    struct device device;
    struct device_memory memory;
    uint64_t unloaded_bytes; /* the owner's to set: the weights, which are booked all at once */
};

/* A guess at what the driver and NCCL take on each GPU, beside what Troupe asks for. NCCL's part
 * alone is what a device that has opened, but not connected, has yet to lose. */
uint64_t ledger_driver_bytes(const struct rank_terms *terms);
uint64_t ledger_nccl_bytes(const struct rank_terms *terms);

/* Takes over the books of a device that has just opened. */
struct ledger ledger_copy(struct device *device);
/* Estimates those of a GPU that is not here. `shape` is its slice. */
struct ledger ledger_estimate_gpu(const struct device_shape *shape, const struct rank_terms *terms);
/* Gives it another size, of which nobody else has taken any but `taken_bytes`. */
void ledger_resize(struct ledger *ledger, uint64_t total_bytes, uint64_t taken_bytes);
