/* The coordinator actor, which reads messages and dispatches them to forming.c and steps.c. */
#include "actors/coordinator/coordinator.h"

#include <stdio.h>

#include "actors/coordinator/forming.h"
#include "actors/coordinator/steps.h"

/* When a rank dies, the other ranks' transports fail. This is time for the death to be reported. */
#define TRANSPORT_FAILURE_DELAY_NS NS_PER_S

static void rank_states_publish(const struct coordinator *c)
{
    static const char *const names[] = {
        [STATE_FORMING] = "forming", [STATE_READY] = "ready", [STATE_STOPPED] = "failed"};
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        bool is_absent = c->state == STATE_FORMING && !c->members[tp_rank].is_present;
        atomic_store_explicit(&c->config->stats->rank_states[c->first_global_rank + tp_rank],
                              is_absent ? "absent" : names[c->state], memory_order_relaxed);
    }
}

bool coordinator_init(struct coordinator *c, const struct actor_config *config, uint32_t replica,
                      struct coordinator_channels channels, bool is_ready, struct arena *arena)
{
    const struct timeouts *timeouts = &config->timeouts;
    uint64_t recovery_ns = timeouts->recovery_ns > 0 ? timeouts->recovery_ns : CLOCK_NEVER;
    *c = (struct coordinator){
        .config = config,
        .channels = channels,
        .first_global_rank = replica * config->limits.ranks,
        .clock.shortest_timeout_ns = MIN(MIN(timeouts->step_ns, timeouts->join_ns), recovery_ns),
        .members = arena_new(arena, config->limits.ranks, sizeof *c->members),
        .state = is_ready ? STATE_READY : STATE_FORMING,
        .has_been_ready = is_ready,
        .transport = config->transports.first,
        .step_due_ns = CLOCK_NEVER,
        .transport_failure_due_ns = CLOCK_NEVER,
    };
    if (!c->members)
        return false;
    for (uint32_t tp_rank = 0; tp_rank < config->limits.ranks; tp_rank++)
        c->members[tp_rank] =
            (struct member){is_ready, .join_due_ns = CLOCK_NEVER, .reply_due_ns = CLOCK_NEVER};
    snprintf(c->name, sizeof c->name, config->limits.replicas > 1 ? "replica %u" : "the group",
             replica);
    rank_states_publish(c);
    return true;
}

static bool has_transport_failure(const struct coordinator *c)
{
    return c->state != STATE_STOPPED && c->transport_failure_due_ns != CLOCK_NEVER;
}

static void rank_handle(struct coordinator *c, uint32_t tp_rank, struct message message)
{
    struct member *member = &c->members[tp_rank];
    if (message.kind == MESSAGE_RANK_JOINED) {
        forming_handle_joined(c, tp_rank);
    } else if (message.kind == MESSAGE_RANK_FAILED && member->is_present) {
        forming_handle_rank_failure(c, tp_rank, message.rank_failed.error);
    } else if (!member->is_present || message.epoch != c->epoch || has_transport_failure(c)) {
        return;
    } else if (message.kind == MESSAGE_TRANSPORT_FAILED) {
        c->transport_failure = *message.transport_failed.error;
        c->transport_failure_due_ns = c->clock.now_ns + TRANSPORT_FAILURE_DELAY_NS;
    } else if (message.kind == MESSAGE_RANK_IN_ALL_REDUCE) {
        member->is_in_all_reduce = message.rank_in_all_reduce.is_in_all_reduce;
    } else if (message.kind == MESSAGE_PREPARED) {
        member->report = *message.prepared.report;
        member->reply_due_ns = CLOCK_NEVER;
    } else {
        steps_handle_done(c, tp_rank, message.step_done);
    }
}

/* A STEP that was sent before the scheduler read GROUP_LOST is ignored. */
static void scheduler_handle(struct coordinator *c, struct message message)
{
    if (message.kind == MESSAGE_GROUP_LOST_ACK)
        forming_handle_ack(c, message.group_lost_ack);
    else if (message.kind == MESSAGE_ENGINE_FAILED && c->state != STATE_STOPPED)
        forming_stop_ranks(c);
    else if (message.kind == MESSAGE_STEP && c->state == STATE_READY)
        steps_send(c, message.step.step);
}

static void deadlines_enforce(struct coordinator *c)
{
    if (has_transport_failure(c)) {
        if (c->transport_failure_due_ns <= c->clock.now_ns)
            forming_handle_transport_failure(c, &c->transport_failure);
    } else if (c->state == STATE_READY) {
        steps_enforce_timeout(c);
    } else if (c->state == STATE_FORMING) {
        forming_advance(c);
    }
}

static uint64_t next_due_ns(const struct coordinator *c)
{
    if (has_transport_failure(c))
        return c->transport_failure_due_ns;
    if (c->state == STATE_FORMING)
        return forming_due_ns(c);
    return c->state == STATE_READY ? c->step_due_ns : CLOCK_NEVER;
}

uint64_t coordinator_run_once(void *actor, uint64_t now_ns)
{
    struct coordinator *c = actor;
    timeout_clock_update(&c->clock, now_ns);
    struct message message;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++) {
        while (channel_receive(&c->channels.from_ranks[tp_rank], &message)) {
            if (c->state != STATE_STOPPED)
                rank_handle(c, tp_rank, message);
        }
    }
    while (channel_receive(c->channels.from_scheduler, &message))
        scheduler_handle(c, message);
    deadlines_enforce(c);
    rank_states_publish(c);
    return timeout_clock_next_wake_ns(&c->clock, next_due_ns(c));
}
