/* Sums what the sequences want by flow and by tenant, for token_demand.c to divide. */
#include "actors/scheduler/policy/step_budget.h"

#include "runtime/integer.h"

/* Lists the tenants and flows that want more than they were given. Their demands start as zero. */
static struct token_demand *demands_collect(const struct run_queue *queue, const uint32_t *wanted,
                                            const uint32_t *given)
{
    struct token_demand *tenants = NULL;
    /* Newest first, so that the oldest end up in front, and set their flows' virtual arrival. */
    for (uint32_t i = queue->running_count; i-- > 0;) {
        if (wanted[i] == given[i])
            continue;
        const struct fair_entry *entry = &queue->running[i]->entry;
        struct fair_node *flow = queue->running[i]->parent->flow;
        struct token_demand *tenant = &flow->parent->demand;
        if (tenant->wanted == 0) {
            tenant->next = tenants;
            tenants = tenant;
        }
        if (flow->demand.wanted == 0) {
            flow->demand.next = tenant->flows;
            tenant->flows = &flow->demand;
        }
        flow->demand.virtual_arrival_ns =
            MAX(entry->virtual_arrival_ns, flow->last_prefill_turn_ns + entry->delay_ns);
        flow->demand.wanted += wanted[i] - given[i];
        tenant->wanted += wanted[i] - given[i];
    }
    return tenants;
}

static void demands_clear(struct token_demand *demands)
{
    while (demands) {
        struct token_demand *next = demands->next;
        demands_clear(demands->flows);
        *demands = (struct token_demand){0};
        demands = next;
    }
}

/* Returns the demands, which the caller must clear. */
static struct token_demand *budget_divide(const struct run_queue *queue, const uint32_t *wanted,
                                          uint32_t budget, uint32_t *given)
{
    struct token_demand *tenants = demands_collect(queue, wanted, given);
    token_demands_split_equally(tenants, budget);
    for (struct token_demand *tenant = tenants; tenant; tenant = tenant->next)
        token_demands_split_by_turn_and_size(tenant->flows, tenant->given);
    for (uint32_t i = 0; tenants && i < queue->running_count; i++) {
        if (wanted[i] == given[i])
            continue;
        struct token_demand *flow = &queue->running[i]->parent->flow->demand;
        uint32_t more = MIN(wanted[i] - given[i], flow->given);
        given[i] += more;
        flow->given -= more;
    }
    return tenants;
}

void step_budget_divide_samples(struct run_queue *queue, const uint32_t *wanted, uint32_t budget,
                                uint32_t *given)
{
    for (uint32_t i = 0; i < queue->running_count; i++)
        given[i] = 0;
    demands_clear(budget_divide(queue, wanted, budget, given));
}

/* Only this division uses up a flow's turn at the budget, and the division of samples does not. So
 * a flow that came first for samples also comes first for the tokens that those samples need. */
void step_budget_divide_tokens(struct run_queue *queue, const uint32_t *wanted, uint32_t budget,
                               uint32_t *given)
{
    for (uint32_t i = 0; i < queue->running_count; i++) {
        given[i] = wanted[i] == 1;
        budget -= given[i];
    }
    struct token_demand *tenants = budget_divide(queue, wanted, budget, given);
    for (struct token_demand *tenant = tenants; tenant; tenant = tenant->next) {
        for (struct token_demand *flow = tenant->flows; flow; flow = flow->next) {
            if (flow->has_spent_turn)
                OWNER_OF(flow, struct fair_node, demand)->last_prefill_turn_ns =
                    (int64_t)queue->table->now_ns;
        }
    }
    demands_clear(tenants);
}
