/* Sends one replica's messages in the right order. kv_client.c and planner.c write them. */
#include "actors/scheduler/replica.h"

#include "actors/scheduler/policy/crash_isolation.h"
#include "actors/scheduler/policy/drafts.h"
#include "actors/scheduler/step_results.h"
#include "runtime/actor_thread.h"

void replica_recycle(struct replica *replica, struct step *step)
{
    replica->free_steps[replica->free_step_count++] = step;
}

bool replica_init(struct replica *replica, const struct actor_config *config, uint32_t number,
                  struct replica_channels channels, struct request_table *table,
                  struct arena *arena)
{
    *replica = (struct replica){.config = config, .number = number, .channels = channels};
    for (uint32_t i = 0; i < LIMITS_STEP_BUFFERS; i++) {
        replica->steps[i] = step_new(&config->limits, config->allocator);
        if (!replica->steps[i])
            return false;
        replica->steps[i]->replica = number;
        replica_recycle(replica, replica->steps[i]);
    }
    struct run_queue *queue = &replica->queue;
    return run_queue_init(queue, arena, table) &&
           mask_client_init(&replica->mask_client, arena, queue, number,
                            channels.to_grammar_actor) &&
           kv_client_init(&replica->kv_client, arena, config, queue) &&
           planner_init(&replica->planner, arena, config, queue);
}

void replica_free(struct replica *replica)
{
    kv_client_free(&replica->kv_client);
    run_queue_free(&replica->queue);
    for (uint32_t i = 0; i < LIMITS_STEP_BUFFERS && replica->steps[i]; i++)
        step_free(replica->steps[i], replica->config->allocator);
}

static void kv_manager_ask(struct replica *replica, struct message message)
{
    replica->awaits_kv_manager = true;
    channel_send(replica->channels.to_kv_manager, message);
}

/* ---- Steps ---- */

static bool has_drafts_in_flight(const struct replica *replica)
{
    return replica->steps_sent > replica->steps_done && replica->planner.last_step_has_drafts;
}

uint64_t replica_reserve(struct replica *replica, uint64_t now_ns)
{
    const struct run_queue *queue = &replica->queue;
    bool has_work = queue->running_count > 0 || queue->waiting_count > 0 || queue->ended;
    bool has_room = replica->free_step_count > 0 && !has_drafts_in_flight(replica) &&
                    replica->steps_sent - replica->steps_done < DEVICE_STEPS_IN_FLIGHT;
    uint64_t due_ns = mask_client_send(&replica->mask_client, now_ns);
    if (!replica->is_dirty || !has_work || !has_room || replica->is_lost)
        return ACTOR_IDLE;
    if (due_ns > now_ns)
        return due_ns;
    struct step *step = replica->free_steps[replica->free_step_count - 1];
    drafts_choose(queue);
    replica->is_dirty = false;
    kv_manager_ask(replica, kv_client_compose_reserve(&replica->kv_client, step));
    return ACTOR_IDLE;
}

static void step_send(struct replica *replica, struct step *step)
{
    planner_fill(&replica->planner, &step->plan, replica->steps_sent == replica->steps_done);
    if (step->plan.token_count + step->plan.copy_count == 0)
        return;
    step->number = replica->steps_sent++;
    replica->free_step_count--;
    replica->in_flight[step->number % DEVICE_STEPS_IN_FLIGHT] = step;
    replica->is_dirty = true;
    channel_send(replica->channels.to_coordinator, (struct message){MESSAGE_STEP, .step = {step}});
}

/* A step in flight may be using the victim's blocks, and its results may free other blocks. So the
 * scheduler preempts only when it was denied with nothing in flight and nothing left to try. */
static void preempt_if_idle(struct replica *replica)
{
    if (replica->steps_sent == replica->steps_done && !replica->is_dirty)
        kv_manager_ask(replica, kv_client_compose_preempt(&replica->kv_client));
}

void replica_handle_kv_manager(struct replica *replica, struct message message)
{
    replica->awaits_kv_manager = false;
    struct kv_client *client = &replica->kv_client;
    switch (message.kind) {
    case MESSAGE_GRANTED:
        client->has_resumed_since_granted = false;
        replica->is_dirty = kv_client_apply_batch(client, message.granted.batch);
        step_send(replica, message.granted.batch->step);
        break;
    case MESSAGE_DENIED:
        replica->is_dirty = kv_client_apply_batch(client, message.denied.batch);
        preempt_if_idle(replica);
        break;
    case MESSAGE_RESUMABLE:
        kv_client_apply_batch(client, message.resumable.batch);
        kv_manager_ask(replica, kv_client_compose_resume(client));
        break;
    case MESSAGE_RESUMED:
        kv_client_apply_resume(client, message.resumed.restored_tokens);
        replica->is_dirty = true;
        break;
    case MESSAGE_PREEMPTED:
        kv_client_apply_preemption(client, message.preempted.swap);
        replica->is_dirty = true;
        break;
    default: /* KV_INVALIDATED */
        channel_send(
            replica->channels.to_coordinator,
            (struct message){MESSAGE_GROUP_LOST_ACK, .group_lost_ack = {replica->loss_is_excused}});
    }
}

static void step_complete(struct replica *replica, struct step_done_payload done)
{
    struct step *step = done.step;
    replica->steps_done++;
    stat_add(&replica->config->stats->experts_read, done.experts_read);
    stat_add(&replica->config->stats->steps, 1);
    step_results_apply(&replica->queue, step, replica->config->stats);
    channel_send(replica->channels.to_detokenizer,
                 (struct message){MESSAGE_TOKENS, .tokens = {step}});
}

/* ---- Losing a rank ---- */

static void steps_drop(struct replica *replica)
{
    while (replica->steps_done < replica->steps_sent) {
        struct step *step = replica->in_flight[replica->steps_done++ % DEVICE_STEPS_IN_FLIGHT];
        step_results_drop(&replica->queue, &step->plan);
        replica->dropped[replica->dropped_count++] = step;
    }
}

/* Too many losses give a group up, but an excused loss restarts that count. A loss is excused if an
 * isolated request was running. A loss during any other step is excused only when no other replica
 * is ready, since one bad request must not end the engine. The coordinator checks the count before
 * it has this answer, so the loss that reaches the limit cannot be excused. */
static void group_lost_handle(struct replica *replica, const struct error *error,
                              bool is_only_ready_replica)
{
    enum loss_cause cause = isolation_count_crash(&replica->queue, error);
    replica->loss_is_excused =
        cause == LOSS_BY_REQUEST || (cause == LOSS_BY_UNKNOWN && is_only_ready_replica);
    steps_drop(replica);
    run_queue_lose_kv(&replica->queue);
    replica->kv_client.admission_was_refused = false;
    replica->is_lost = true;
    kv_manager_ask(replica, (struct message){.kind = MESSAGE_KV_INVALIDATE});
}

static void group_ready_handle(struct replica *replica)
{
    replica->is_lost = replica->is_given_up = false;
    while (replica->dropped_count > 0)
        replica_recycle(replica, replica->dropped[--replica->dropped_count]);
}

static void group_given_up_handle(struct replica *replica, const struct error *error)
{
    replica->is_given_up = true;
    if (!replica->is_lost)
        group_lost_handle(replica, error, false);
}

void replica_handle_coordinator(struct replica *replica, struct message message,
                                bool is_only_ready_replica)
{
    replica->is_dirty = true;
    if (message.kind == MESSAGE_STEP_DONE)
        step_complete(replica, message.step_done);
    else if (message.kind == MESSAGE_GROUP_LOST)
        group_lost_handle(replica, message.group_lost.error, is_only_ready_replica);
    else if (message.kind == MESSAGE_GROUP_READY)
        group_ready_handle(replica);
    else
        group_given_up_handle(replica, message.group_given_up.error);
}
