/* claims.c and planner.c write the messages. Each step goes:
 *
 *   RESERVE -> GRANTED -> STEP -> STEP_DONE -> TOKENS -> RECYCLE
 *           \> DENIED  -> (let the steps in flight land) -> PREEMPT -> PREEMPTED -> RESERVE again
 *
 * A lost rank costs the KV and nothing else, so it is met as if everyone had been preempted:
 *
 *   GROUP_LOST -> KV_INVALIDATE -> KV_INVALIDATED -> GROUP_READY -> RESERVE again
 *                                     \> GROUP_FAILED -> GROUP_READY, if its ranks come back
 */
#include "actors/scheduler/replica.h"

#include "actors/scheduler/policy/crash_isolation.h"
#include "actors/scheduler/policy/drafts.h"
#include "runtime/actor_thread.h"

void replica_recycle(struct replica *replica, struct step *step)
{
    replica->spare_steps[replica->spare_step_count++] = step;
}

bool replica_init(struct replica *replica, struct arena *arena, struct request_table *request_table)
{
    const struct actor_config *config = replica->config;
    for (uint32_t i = 0; i < LIMITS_STEPS; i++) {
        replica->steps[i] = step_new(&config->limits, config->allocator);
        if (!replica->steps[i])
            return false;
        replica->steps[i]->replica = replica->number;
        replica_recycle(replica, replica->steps[i]);
    }
    replica->mask_client = (struct mask_client){&replica->run_queue, replica->to_grammar_actor,
                                                .replica = replica->number};
    return run_queue_init(&replica->run_queue, arena, request_table) &&
           mask_client_init(&replica->mask_client, arena) &&
           kv_client_init(&replica->kv_client, arena, config, &replica->run_queue) &&
           planner_init(&replica->planner, arena, config, &replica->run_queue);
}

void replica_free(struct replica *replica)
{
    kv_client_free(&replica->kv_client);
    run_queue_free(&replica->run_queue);
    for (uint32_t i = 0; i < LIMITS_STEPS && replica->steps[i]; i++)
        step_free(replica->steps[i], replica->config->allocator);
}

/* ---- Steps ---- */

uint64_t replica_reserve(struct replica *replica, uint64_t now_ns)
{
    const struct run_queue *run_queue = &replica->run_queue;
    bool has_work =
        run_queue->running_count > 0 || run_queue->waiting_count > 0 || run_queue->leaving;
    bool has_room = replica->spare_step_count > 0 && replica->planner.drafts_in_flight == 0 &&
                    replica->steps_sent - replica->steps_done < DEVICE_STEPS_IN_FLIGHT;
    uint64_t due_ns = mask_client_ask(&replica->mask_client, now_ns);
    if (!replica->is_dirty || !has_work || !has_room || replica->is_lost)
        return ACTOR_IDLE;
    if (due_ns > now_ns)
        return due_ns;
    struct step *step = replica->spare_steps[replica->spare_step_count - 1];
    drafts_choose(run_queue);
    struct block_batch *batch = kv_client_compose(&replica->kv_client, step);
    replica->is_dirty = false;
    replica->awaits_kv_manager = true;
    channel_send(replica->to_kv_manager, (struct message){MESSAGE_RESERVE, .batch = batch});
    return ACTOR_IDLE;
}

static void step_send(struct replica *replica, struct step *step)
{
    planner_fill(&replica->planner, &step->plan, replica->steps_sent == replica->steps_done);
    if (step->plan.token_count + step->plan.copy_count == 0)
        return;
    step->number = replica->steps_sent++;
    replica->spare_step_count--;
    replica->in_flight[step->number % DEVICE_STEPS_IN_FLIGHT] = step;
    replica->is_dirty = true;
    channel_send(replica->to_coordinator, (struct message){MESSAGE_STEP, .step = step});
}

static void room_make(struct replica *replica)
{
    /* A step in flight may be using the victim's blocks, and may end others when it lands. */
    if (replica->steps_sent > replica->steps_done || replica->is_dirty)
        return;
    struct block_request *block_request = kv_client_compose_preemption(&replica->kv_client);
    const struct sequence *victim = replica->kv_client.victim;
    replica->awaits_kv_manager = true;
    channel_send(replica->to_kv_manager,
                 (struct message){MESSAGE_PREEMPT, .id = victim->request_state->request->id,
                                  .block_request = block_request});
}

void replica_handle_kv_manager(struct replica *replica, struct message message)
{
    replica->awaits_kv_manager = false;
    if (message.kind == MESSAGE_KV_INVALIDATED) {
        message.number = replica->blames_requests;
        channel_send(replica->to_coordinator, message);
        return;
    }
    if (message.kind == MESSAGE_PREEMPTED) {
        kv_client_settle_preemption(&replica->kv_client);
        replica->is_dirty = true;
        return;
    }
    replica->is_dirty = kv_client_settle(&replica->kv_client);
    if (message.kind == MESSAGE_GRANTED)
        step_send(replica, message.batch->step);
    else
        room_make(replica);
}

static void step_land(struct replica *replica, struct step *step)
{
    replica->steps_done++;
    stat_add(&replica->config->stats->steps, 1);
    planner_land(&replica->planner, step);
    channel_send(replica->to_detokenizer, (struct message){MESSAGE_TOKENS, .step = step});
}

/* ---- The group ---- */

static void steps_abandon(struct replica *replica)
{
    while (replica->steps_done < replica->steps_sent) {
        struct step *step = replica->in_flight[replica->steps_done++ % DEVICE_STEPS_IN_FLIGHT];
        planner_abandon(&replica->planner, &step->plan);
        replica->abandoned[replica->abandoned_count++] = step;
    }
}

/* Requests leave a lost replica for the others, so their first losses say more of the replica. But
 * to give up the last one that serves would let any request end the engine. */
static void group_lose(struct replica *replica, const struct error *cause, bool is_last)
{
    enum blame blame = suspects_blame(&replica->run_queue, cause);
    replica->blames_requests = blame == BLAME_SUSPECT || (blame == BLAME_EITHER && is_last);
    steps_abandon(replica);
    run_queue_lose_kv(&replica->run_queue);
    replica->kv_client.was_refused = false;
    replica->is_lost = true;
    replica->awaits_kv_manager = true;
    channel_send(replica->to_kv_manager, (struct message){.kind = MESSAGE_KV_INVALIDATE});
}

static void group_resume(struct replica *replica)
{
    replica->is_lost = replica->is_given_up = false;
    while (replica->abandoned_count > 0)
        replica_recycle(replica, replica->abandoned[--replica->abandoned_count]);
}

static void group_fail(struct replica *replica, const struct error *error)
{
    replica->is_given_up = true;
    if (!replica->is_lost)
        group_lose(replica, error, false);
}

void replica_handle_coordinator(struct replica *replica, struct message message, bool is_last)
{
    replica->is_dirty = true;
    if (message.kind == MESSAGE_STEP_DONE)
        step_land(replica, message.step);
    else if (message.kind == MESSAGE_GROUP_LOST)
        group_lose(replica, message.error, is_last);
    else if (message.kind == MESSAGE_GROUP_READY)
        group_resume(replica);
    else
        group_fail(replica, message.error);
}
