/* A share gives way to another only if it has at least two more sequences running, so the other
 * can never claim the slot back. */
#include "actors/scheduler/policy/victims.h"

#include "runtime/integer.h"

static bool is_over_its_share(const struct share *share, const struct share *other)
{
    return share_load(share) >= share_load(other) + 2;
}

/* A flow's only sequence counts like those of a flow that is not weighed. */
static uint32_t flow_size(const struct share *flow)
{
    return MAX(share_load(flow), 1);
}

static bool is_larger(const struct share *flow, const struct share *other)
{
    if (flow->parent->running != other->parent->running)
        return flow->parent->running > other->parent->running;
    return flow_size(flow) > flow_size(other);
}

/* Of the sequences whose flow passes the test, the junior of the largest flow. */
static struct sequence *victim_find(const struct run_queue *run_queue,
                                    bool (*passes)(const struct share *flow))
{
    struct sequence *victim = NULL;
    for (uint32_t i = run_queue->running_count; i-- > 0;) {
        const struct share *flow = run_queue->running[i]->request_state->flow;
        if (passes(flow) && (!victim || is_larger(flow, victim->request_state->flow)))
            victim = run_queue->running[i];
    }
    return victim;
}

static bool is_any_flow(const struct share *flow)
{
    (void)flow;
    return true;
}

struct sequence *victim_for_growth(const struct run_queue *run_queue)
{
    return victim_find(run_queue, is_any_flow);
}

/* Whether its tenant keeps the next tenant waiting, or it keeps its tenant's next flow waiting. */
static bool is_crowding(const struct share *flow)
{
    const struct share *tenant = flow->parent;
    const struct share *next_flow = share_first_child(tenant);
    return is_over_its_share(tenant, share_first_child(tenant->parent)) ||
           (next_flow && is_over_its_share(flow, next_flow));
}

/* Between equal priorities, waiting for room wastes less than making it. */
static bool is_more_urgent(const struct sequence *waiting, const struct sequence *running)
{
    const struct share *flow = waiting->request_state->flow;
    const struct share *other = running->request_state->flow;
    bool stays_fair = flow->parent == other->parent
                          ? share_load(flow) < flow_size(other)
                          : flow->parent->running < other->parent->running;
    return stays_fair && waiting->entry.delay_ns < running->entry.delay_ns &&
           share_due_ns(flow) < running->entry.due_ns;
}

struct sequence *victim_for_admission(const struct run_queue *run_queue)
{
    const struct sequence *waiting = run_queue_first_waiting(run_queue);
    struct sequence *junior = run_queue_last_running(run_queue);
    if (!waiting || !junior)
        return NULL;
    struct sequence *victim = victim_find(run_queue, is_crowding);
    return victim || !is_more_urgent(waiting, junior) ? victim : junior;
}
