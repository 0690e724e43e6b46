/* Counts what this process holds, as the system and the driver see it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum resource {
    RESOURCE_THREADS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_CHILDREN, /* 1 if there are any, dead or alive */
    RESOURCE_HEAP_BYTES,
    RESOURCE_MAPPED_BYTES,
    RESOURCE_GPU_BYTES,
    RESOURCE_KINDS,
};

struct resources {
    uint64_t counts[RESOURCE_KINDS];
};

/* With `on_gpu` it holds GPU 0's context for good, as a host that uses CUDA would. Otherwise the
 * context's end would free whatever an engine had leaked. */
struct resources resources_count(bool on_gpu);
/* Ends the program if `later` has more of anything before `end`. */
void resources_require_within(struct resources later, struct resources earlier, enum resource end);
