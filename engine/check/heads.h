/* How a model's attention heads vary among its layers, and among its ranks. */
#pragma once

#include "kernels/program.h"

struct heads_range {
    struct heads least;
    struct heads most;
};

/* Each count's extremes over the layers. */
struct heads_range heads_range(const struct program *program);

/* Query heads, in the layer where the ranks differ most. */
struct heads_spread {
    uint32_t least;
    uint32_t most;
};

/* shard_check must have accepted `ranks`. */
struct heads_spread heads_spread(const struct program *whole, uint32_t ranks);
