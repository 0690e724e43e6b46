/* Ranges of heads, rows or tokens, as ranks divide them. This compiles as C and as CUDA C++. */
#pragma once

#include <stdint.h>

#include "kernels/host_device.h"

struct range {
    uint32_t first;
    uint32_t count;
};

/* Divides `total` into `parts` nearly equal ranges, and returns one of them. */
HOST_DEVICE struct range range_part(uint32_t total, uint32_t part, uint32_t parts)
{
    uint32_t first = (uint32_t)((uint64_t)total * part / parts);
    struct range range = {first, (uint32_t)((uint64_t)total * (part + 1) / parts) - first};
    return range;
}
