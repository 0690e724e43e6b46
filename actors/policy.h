/* The scheduler's choices, as pure functions. None of them can change a request's output. */
#pragma once

#include "actors/roster.h"
#include "actors/setting.h"

/* Adds `budget` to the shares of `count` sequences, listed seniors first, up to what each wants.
 * Half goes by seniority, so that a long prompt is never starved, and half to the shortest, so that
 * a short one never waits for a long one to end. */
void policy_share_fairly(const uint32_t *wants, uint32_t count, uint32_t budget, uint32_t *shares);
/* Sets the shares of a step's tokens, of which there are at least `count`. Decoding comes first, so
 * that no stream stalls behind a prefill, and the rest is shared fairly. */
void policy_share_tokens(const uint32_t *wants, uint32_t count, uint32_t budget, uint32_t *shares);

/* Whether `running` should be preempted if that is what it takes to admit `waiting`. */
bool policy_displaces(const struct sequence *waiting, const struct sequence *running);

/* Whether KV for this many tokens comes back sooner by swap than by recompute. */
bool policy_swaps(const struct resume_costs *costs, uint32_t tokens);
