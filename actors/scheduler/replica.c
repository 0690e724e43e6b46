/* claims.c and planner.c write the messages. Each step goes:
 *
 *   RESERVE -> GRANTED -> STEP -> STEP_DONE -> TOKENS -> RECYCLE
 *           \> DENIED  -> (let the steps in flight land) -> PREEMPT -> PREEMPTED -> RESERVE again
 *
 * A lost rank costs the KV and nothing else, so it is met as if everyone had been preempted:
 *
 *   GROUP_LOST -> FORGET -> FORGOTTEN -> GROUP_READY -> RESERVE again
 *                                     \> GROUP_FAILED -> GROUP_READY, if its ranks come back
 */
#include "actors/scheduler/replica.h"

#include "actors/scheduler/policy/drafts.h"
#include "actors/scheduler/policy/suspects.h"
#include "runtime/stage.h"

void replica_recycle(struct replica *replica, struct step *step)
{
    replica->spare_steps[replica->spare_step_count++] = step;
}

bool replica_init(struct replica *replica, struct arena *arena, struct docket *docket)
{
    const struct setting *setting = replica->setting;
    for (uint32_t i = 0; i < LIMITS_STEPS; i++) {
        replica->steps[i] = step_new(&setting->limits, setting->allocator);
        if (!replica->steps[i])
            return false;
        replica->steps[i]->replica = replica->number;
        replica_recycle(replica, replica->steps[i]);
    }
    replica->guides =
        (struct guides){&replica->roster, replica->to_masker, .replica = replica->number};
    return roster_init(&replica->roster, arena, docket) && guides_init(&replica->guides, arena) &&
           claims_init(&replica->claims, arena, setting, &replica->roster) &&
           planner_init(&replica->planner, arena, setting, &replica->roster);
}

void replica_free(struct replica *replica)
{
    claims_free(&replica->claims);
    roster_free(&replica->roster);
    for (uint32_t i = 0; i < LIMITS_STEPS && replica->steps[i]; i++)
        step_free(replica->steps[i], replica->setting->allocator);
}

/* ---- Steps ---- */

uint64_t replica_reserve(struct replica *replica, uint64_t now_ns)
{
    const struct roster *roster = &replica->roster;
    bool has_work = roster->running_count > 0 || roster->waiting_count > 0 || roster->leaving;
    bool has_room = replica->spare_step_count > 0 && replica->planner.drafts_in_flight == 0 &&
                    replica->steps_sent - replica->steps_done < DEVICE_STEPS_IN_FLIGHT;
    uint64_t due_ns = guides_ask(&replica->guides, now_ns);
    if (!replica->has_news || !has_work || !has_room || replica->is_lost)
        return ACTOR_IDLE;
    if (due_ns > now_ns)
        return due_ns;
    struct step *step = replica->spare_steps[replica->spare_step_count - 1];
    drafts_choose(roster);
    struct reservation *reservation = claims_compose(&replica->claims, step);
    replica->has_news = false;
    replica->awaits_kv_manager = true;
    edge_send(replica->to_kv_manager,
              (struct message){MESSAGE_RESERVE, .reservation = reservation});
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
    replica->has_news = true;
    edge_send(replica->to_coordinator, (struct message){MESSAGE_STEP, .step = step});
}

static void room_make(struct replica *replica)
{
    /* A step in flight may be using the victim's blocks, and may end others when it lands. */
    if (replica->steps_sent > replica->steps_done || replica->has_news)
        return;
    struct claim *claim = claims_compose_preemption(&replica->claims);
    const struct sequence *victim = replica->claims.victim;
    replica->awaits_kv_manager = true;
    edge_send(replica->to_kv_manager,
              (struct message){MESSAGE_PREEMPT, .id = victim->job->request->id, .claim = claim});
}

void replica_hear_kv_manager(struct replica *replica, struct message message)
{
    replica->awaits_kv_manager = false;
    if (message.kind == MESSAGE_FORGOTTEN) {
        message.number = replica->blames_requests;
        edge_send(replica->to_coordinator, message);
        return;
    }
    if (message.kind == MESSAGE_PREEMPTED) {
        claims_settle_preemption(&replica->claims);
        replica->has_news = true;
        return;
    }
    replica->has_news = claims_settle(&replica->claims);
    if (message.kind == MESSAGE_GRANTED)
        step_send(replica, message.reservation->step);
    else
        room_make(replica);
}

static void step_land(struct replica *replica, struct step *step)
{
    replica->steps_done++;
    stat_add(&replica->setting->stats->steps, 1);
    planner_land(&replica->planner, step);
    edge_send(replica->to_detokenizer, (struct message){MESSAGE_TOKENS, .step = step});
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
    enum blame blame = suspects_blame(&replica->roster, cause);
    replica->blames_requests = blame == BLAME_SUSPECT || (blame == BLAME_EITHER && is_last);
    steps_abandon(replica);
    roster_lose_kv(&replica->roster);
    replica->claims.was_refused = false;
    replica->is_lost = true;
    replica->awaits_kv_manager = true;
    edge_send(replica->to_kv_manager, (struct message){.kind = MESSAGE_FORGET});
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

void replica_hear_coordinator(struct replica *replica, struct message message, bool is_last)
{
    replica->has_news = true;
    if (message.kind == MESSAGE_STEP_DONE)
        step_land(replica, message.step);
    else if (message.kind == MESSAGE_GROUP_LOST)
        group_lose(replica, message.error, is_last);
    else if (message.kind == MESSAGE_GROUP_READY)
        group_resume(replica);
    else
        group_fail(replica, message.error);
}
