/* Pure arithmetic on lists of demands. */
#include "actors/scheduler/policy/token_demand.h"

#include "runtime/integer.h"

static uint64_t unmet(const struct token_demand *demand)
{
    return demand->wanted - demand->given;
}

/* Returns how much it took. */
static uint32_t demand_meet(struct token_demand *demand, uint32_t limit)
{
    uint32_t given = (uint32_t)MIN(unmet(demand), limit);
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

/* These three pick among the unmet demands, and prefer the oldest. NULL if all are met. */
static struct token_demand *oldest(struct token_demand *demands)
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

static struct token_demand *first_in_turn(struct token_demand *demands)
{
    struct token_demand *best = NULL;
    for (struct token_demand *each = demands; each; each = each->next) {
        if (unmet(each) > 0 && (!best || each->virtual_arrival_ns < best->virtual_arrival_ns))
            best = each;
    }
    return best;
}

void token_demands_split_by_turn_and_size(struct token_demand *demands, uint32_t budget)
{
    uint32_t for_shortest = budget / 2;
    for (struct token_demand *next; budget > for_shortest && (next = first_in_turn(demands));) {
        /* A flow that is both the oldest and the shortest keeps its turn. So prompts of equal
         * length run in order, and the later ones find their common prefix in the prefix cache. */
        next->has_spent_turn = next != oldest(demands) || next != shortest(demands);
        budget -= demand_meet(next, budget - for_shortest);
    }
    for (struct token_demand *next; budget > 0 && (next = shortest(demands));)
        budget -= demand_meet(next, budget);
}
