/* Seeded choices. Everything that a run decides comes from here, so a seed replays exactly. */
#pragma once

#include <stdbool.h>

#include "kernels/draw.h"

struct rng {
    uint64_t seed;
    uint64_t rolls;
};

static inline uint64_t rng_bits(struct rng *rng)
{
    return draw_bits(rng->seed, rng->rolls++);
}

/* Both ends are included. */
static inline uint32_t rng_between(struct rng *rng, uint32_t least, uint32_t most)
{
    return least + (uint32_t)(rng_bits(rng) % ((uint64_t)most - least + 1));
}

static inline bool rng_chance(struct rng *rng, uint32_t percent)
{
    return rng_between(rng, 0, 99) < percent;
}
