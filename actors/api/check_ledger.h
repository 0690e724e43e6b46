/* A ledger: a device that holds nothing, and only keeps account of what it would. A rank loads onto
 * one just as onto the real thing, and so comes to the same pool, or the same error. */
#pragma once

#include "actors/rank.h"

/* A guess at what a GPU's driver takes for itself, before Troupe asks for anything. */
#define LEDGER_DRIVER_BYTES (UINT64_C(512) << 20)

/* Its device has two operations: `memory` and `weight_load`. */
struct ledger {
    struct device device;
    struct device_memory memory;
    uint64_t unloaded_bytes; /* the owner's to set: the weights, which are booked all at once */
};

/* Takes over the books of a device that has just opened. */
struct ledger ledger_copy(struct device *device);
/* Estimates those of a GPU that is not here. `shape` is its slice. */
struct ledger ledger_estimate_gpu(const struct device_shape *shape, const struct rank_terms *terms);
/* Gives it another size, of which nobody else has taken any but `taken_bytes`. */
void ledger_resize(struct ledger *ledger, uint64_t total_bytes, uint64_t taken_bytes);
