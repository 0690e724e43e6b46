/* The scheduler's choices, as pure functions. None of them can change a request's output. */
#pragma once

#include "actors/roster.h"
#include "actors/setting.h"

/* Shares a step's token budget among `count` sequences, listed seniors first, that could each use
 * wants[i] tokens. The budget is at least `count`. */
void policy_share_budget(const uint32_t *wants, uint32_t count, uint32_t budget, uint32_t *shares);

/* Whether `running` should be preempted if that is what it takes to admit `waiting`. */
bool policy_displaces(const struct sequence *waiting, const struct sequence *running);

/* Whether KV for this many tokens comes back sooner by swap than by recompute. */
bool policy_swaps(const struct resume_costs *costs, uint32_t tokens);
