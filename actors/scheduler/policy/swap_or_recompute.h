/* Chooses how a preempted sequence will get its KV back. */
#pragma once

#include "actors/config.h"

static inline bool swap_is_cheaper(const struct resume_costs *costs, uint32_t tokens)
{
    return costs->swap_per_token <
           costs->recompute_per_token + costs->recompute_per_token_pair * tokens;
}
