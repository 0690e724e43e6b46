/* Counts what this process holds, as the system and the driver see it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum holding {
    HOLDING_THREADS,
    HOLDING_DESCRIPTORS,
    HOLDING_CHILDREN, /* 1 if there are any, dead or alive */
    HOLDING_HEAP_BYTES,
    HOLDING_MAPPED_BYTES,
    HOLDING_GPU_BYTES,
    HOLDINGS,
};

struct census {
    uint64_t counts[HOLDINGS];
};

/* With `on_gpu` it holds GPU 0's context for good, as a host that uses CUDA would. Otherwise the
 * context's end would free whatever an engine had leaked. */
struct census census_take(bool on_gpu);
/* Ends the program if `later` has more of anything before `end`. */
void census_require_within(struct census later, struct census earlier, enum holding end);
