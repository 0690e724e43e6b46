/* Divides one step's tokens, or its samples for prompt logprobs, among the running sequences.
 * `wanted` and `given` have an entry for each running sequence, in the run queue's order. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* Divides first among tenants, then among each tenant's flows, and within a flow oldest first. */
void step_budget_divide_samples(struct run_queue *queue, const uint32_t *wanted, uint32_t budget,
                                uint32_t *given);
/* The same, but each decoding sequence first gets its token, so that no stream stalls behind a
 * prefill. The budget must be at least one token for each sequence. */
void step_budget_divide_tokens(struct run_queue *queue, const uint32_t *wanted, uint32_t budget,
                               uint32_t *given);
