/* Divides one step's tokens, or its rows for scoring prompts, among the running sequences. Both
 * functions take an entry for each of those, in the run queue's order, and set `shares`. */
#pragma once

#include "actors/scheduler/run_queue.h"

/* First among tenants, then among each tenant's flows, and within a flow by seniority. */
void step_budget_share_rows(struct run_queue *run_queue, const uint32_t *wants, uint32_t budget,
                            uint32_t *shares);
/* Likewise, after each decoding sequence has its token, so that no stream stalls behind a prefill.
 * The budget is at least one token for each sequence. */
void step_budget_share_tokens(struct run_queue *run_queue, const uint32_t *wants, uint32_t budget,
                              uint32_t *shares);
