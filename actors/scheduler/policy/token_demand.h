/* Splits a budget of tokens among tenants or flows. The split never changes a request's output. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a tenant or a flow wants of one step's budget. Demands form lists, oldest first. */
struct token_demand {
    uint64_t wanted;
    uint32_t given;
    int64_t virtual_arrival_ns; /* orders the flows' turns at the budget */
    bool has_spent_turn;        /* the flow now goes to the back of that order */
    struct token_demand *next;
    struct token_demand *flows; /* a tenant's */
};

/* For tenants: equal parts. What one does not want goes to the others. */
void token_demands_split_equally(struct token_demand *demands, uint32_t budget);
/* For flows. Half of the budget goes round-robin, so that a long prompt never starves. Half goes to
 * the shortest, so that a short prompt never waits for a long one to end. */
void token_demands_split_by_turn_and_size(struct token_demand *demands, uint32_t budget);
