/* Seeded choices. Everything that a run decides comes from here, so a seed replays exactly. */
#pragma once

#include <stdbool.h>

#include "kernels/draw.h"

struct dice {
    uint64_t seed;
    uint64_t rolls;
};

static inline uint64_t dice_bits(struct dice *dice)
{
    return draw_bits(dice->seed, dice->rolls++);
}

/* Both ends are included. */
static inline uint32_t dice_between(struct dice *dice, uint32_t least, uint32_t most)
{
    return least + (uint32_t)(dice_bits(dice) % ((uint64_t)most - least + 1));
}

static inline bool dice_chance(struct dice *dice, uint32_t percent)
{
    return dice_between(dice, 0, 99) < percent;
}
