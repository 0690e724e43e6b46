/* Sums the sequences' wants by flow and by tenant, for policy.c to divide. */
#include "actors/scheduler/policy/step_budget.h"

#include "runtime/integer.h"

/* Lists the tenants and flows that want more than `shares`. Their demands are zero beforehand. */
static struct token_demand *demands_collect(const struct run_queue *run_queue,
                                            const uint32_t *wants, const uint32_t *shares)
{
    struct token_demand *tenants = NULL;
    /* Juniors first, so that the seniors end up in front, and set their flows' due_ns. */
    for (uint32_t i = run_queue->running_count; i-- > 0;) {
        if (wants[i] == shares[i])
            continue;
        const struct fair_entry *entry = &run_queue->running[i]->entry;
        struct share *flow = run_queue->running[i]->request_state->flow;
        struct token_demand *tenant = &flow->parent->demand;
        if (tenant->wanted == 0) {
            tenant->next = tenants;
            tenants = tenant;
        }
        if (flow->demand.wanted == 0) {
            flow->demand.next = tenant->flows;
            tenant->flows = &flow->demand;
        }
        flow->demand.due_ns = MAX(entry->due_ns, flow->prefill_turn_ns + entry->delay_ns);
        flow->demand.wanted += wants[i] - shares[i];
        tenant->wanted += wants[i] - shares[i];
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
static struct token_demand *shares_raise(const struct run_queue *run_queue, const uint32_t *wants,
                                         uint32_t budget, uint32_t *shares)
{
    struct token_demand *tenants = demands_collect(run_queue, wants, shares);
    token_demands_split_equally(tenants, budget);
    for (struct token_demand *tenant = tenants; tenant; tenant = tenant->next)
        token_demands_split_by_turn_and_size(tenant->flows, tenant->given);
    for (uint32_t i = 0; tenants && i < run_queue->running_count; i++) {
        if (wants[i] == shares[i])
            continue;
        struct token_demand *flow = &run_queue->running[i]->request_state->flow->demand;
        uint32_t given = MIN(wants[i] - shares[i], flow->given);
        shares[i] += given;
        flow->given -= given;
    }
    return tenants;
}

void step_budget_share_rows(struct run_queue *run_queue, const uint32_t *wants, uint32_t budget,
                            uint32_t *shares)
{
    for (uint32_t i = 0; i < run_queue->running_count; i++)
        shares[i] = 0;
    demands_clear(shares_raise(run_queue, wants, budget, shares));
}

/* Only tokens spend a turn, so a flow that is first for rows stays first until it can use them. */
void step_budget_share_tokens(struct run_queue *run_queue, const uint32_t *wants, uint32_t budget,
                              uint32_t *shares)
{
    for (uint32_t i = 0; i < run_queue->running_count; i++) {
        shares[i] = wants[i] == 1;
        budget -= shares[i];
    }
    struct token_demand *tenants = shares_raise(run_queue, wants, budget, shares);
    for (struct token_demand *tenant = tenants; tenant; tenant = tenant->next) {
        for (struct token_demand *flow = tenant->flows; flow; flow = flow->next) {
            if (flow->has_spent_turn)
                OWNER_OF(flow, struct share, demand)->prefill_turn_ns =
                    (int64_t)run_queue->request_table->now_ns;
        }
    }
    demands_clear(tenants);
}
