/* The scheduler's arithmetic, as pure functions. None of them can change a request's output. */
#pragma once

#include "actors/config.h"

/* What a tenant or a flow wants of one step's budget. They form lists, seniors first. */
struct token_demand {
    uint64_t wanted;
    uint32_t given;
    int64_t due_ns;      /* a flow's place in the order of turns */
    bool has_spent_turn; /* it goes to the back of that order */
    struct token_demand *next;
    struct token_demand *flows; /* a tenant's */
};

/* Between tenants: equal parts, and what one does not want goes to the others. */
void token_demands_split_equally(struct token_demand *demands, uint32_t budget);
/* Between flows. Half goes by turns, so that a long prompt is never starved, and half to the
 * shortest, so that a short one never waits for a long one to end. */
void token_demands_split_by_turn_and_size(struct token_demand *demands, uint32_t budget);

/* Whether KV for this many tokens comes back sooner by swap than by recompute. */
bool policy_swaps(const struct resume_costs *costs, uint32_t tokens);
