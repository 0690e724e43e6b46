/* How a step's tokens are divided, and how a preempted sequence gets its KV back. */
#include "actors/scheduler/policy/token_demand.h"

#include "runtime/integer.h"

static uint64_t unmet(const struct token_demand *demand)
{
    return demand->wanted - demand->given;
}

/* Returns how much it took. */
static uint32_t demand_meet(struct token_demand *demand, uint32_t most)
{
    uint32_t given = (uint32_t)MIN(unmet(demand), most);
    demand->given += given;
    return given;
}

void token_demands_split_equally(struct token_demand *demands, uint32_t budget)
{
    while (budget > 0) {
        uint32_t count = 0;
        for (const struct token_demand *each = demands; each; each = each->next)
            count += unmet(each) > 0;
        if (count == 0)
            return;
        uint32_t part = MAX(budget / count, 1);
        for (struct token_demand *each = demands; each; each = each->next)
            budget -= demand_meet(each, MIN(part, budget));
    }
}

/* Of the demands that are not met, these give the senior of equals, or NULL if there is none. */
static struct token_demand *senior(struct token_demand *demands)
{
    while (demands && unmet(demands) == 0)
        demands = demands->next;
    return demands;
}

static struct token_demand *shortest(struct token_demand *demands)
{
    struct token_demand *best = NULL;
    for (struct token_demand *each = demands; each; each = each->next) {
        if (unmet(each) > 0 && (!best || unmet(each) < unmet(best)))
            best = each;
    }
    return best;
}

static struct token_demand *first_due(struct token_demand *demands)
{
    struct token_demand *best = NULL;
    for (struct token_demand *each = demands; each; each = each->next) {
        if (unmet(each) > 0 && (!best || each->due_ns < best->due_ns))
            best = each;
    }
    return best;
}

void token_demands_split_by_turn_and_size(struct token_demand *demands, uint32_t budget)
{
    uint32_t for_shortest = budget / 2;
    for (struct token_demand *next; budget > for_shortest && (next = first_due(demands));) {
        /* One that is both the senior and the shortest keeps its turn. So prompts of one length run
         * in order, and the later ones find a common prefix in the cache. */
        next->has_spent_turn = next != senior(demands) || next != shortest(demands);
        budget -= demand_meet(next, budget - for_shortest);
    }
    for (struct token_demand *next; budget > 0 && (next = shortest(demands));)
        budget -= demand_meet(next, budget);
}

bool policy_swaps(const struct resume_costs *costs, uint32_t tokens)
{
    return costs->swap_per_token <
           costs->recompute_per_token + costs->recompute_per_token_pair * tokens;
}
