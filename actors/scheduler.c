/* The scheduler actor. It only moves mail: roster.c keeps the books, policy.c makes the choices,
 * claims.c and planner.c write the messages. Each step goes:
 *
 *   RESERVE -> GRANTED -> STEP -> STEP_DONE -> TOKENS -> RECYCLE
 *           \> DENIED  -> (let the steps in flight land) -> PREEMPT -> PREEMPTED -> RESERVE again
 *
 * A lost rank costs the KV and nothing else, so it is met as if everyone had been preempted:
 *
 *   GROUP_LOST -> FORGET -> FORGOTTEN -> GROUP_READY -> RESERVE again
 */
#include "actors/scheduler.h"

#include "runtime/stage.h"

static const struct error cancelled = {TROUPE_CANCELLED, .message = "the request was cancelled"};
static const struct error timed_out = {
    TROUPE_TIMEOUT, "timeout_ms",
    "the request ran out of time. Raise its timeout, or lighten the engine's load."};

bool scheduler_init(struct scheduler *scheduler, struct arena *arena)
{
    const struct setting *setting = scheduler->setting;
    for (uint32_t i = 0; i < LIMITS_STEPS; i++) {
        scheduler->steps[i] = step_new(&setting->limits, setting->allocator);
        if (!scheduler->steps[i])
            return false;
        scheduler->spare_steps[scheduler->spare_step_count++] = scheduler->steps[i];
    }
    scheduler->cancelled = arena_new(arena, setting->limits.max_queue, sizeof(troupe_id));
    return roster_init(&scheduler->roster, arena, &setting->limits) &&
           claims_init(&scheduler->claims, arena, setting, &scheduler->roster) &&
           planner_init(&scheduler->planner, arena, setting, &scheduler->roster);
}

void scheduler_free(struct scheduler *scheduler)
{
    claims_free(&scheduler->claims);
    roster_free(&scheduler->roster);
    for (uint32_t i = 0; i < LIMITS_STEPS && scheduler->steps[i]; i++)
        step_free(scheduler->steps[i], scheduler->setting->allocator);
}

/* ---- Requests coming and going ---- */

static void finish_send(struct scheduler *scheduler, struct request *request,
                        uint32_t cached_tokens, const struct error *error)
{
    edge_send(scheduler->to_detokenizer,
              (struct message){MESSAGE_FINISH, cached_tokens, request->id, .request = request,
                               .error = error});
}

static void ended_jobs_finish(struct scheduler *scheduler)
{
    struct roster *roster = &scheduler->roster;
    while (roster->ended) {
        struct job *job = roster->ended;
        roster->ended = job->next_ended;
        struct request *request = job->request;
        uint32_t cached_tokens = job->cached_tokens;
        const struct error *error = job->error;
        roster_close(roster, job);
        finish_send(scheduler, request, cached_tokens, error);
        scheduler->has_news = true;
    }
}

static void cancels_read(struct scheduler *scheduler)
{
    struct message message;
    while (edge_receive(scheduler->from_host, &message)) {
        struct job *job = roster_find(&scheduler->roster, message.id);
        uint32_t place = limits_place_of(&scheduler->setting->limits, message.id);
        if (job)
            roster_fail(&scheduler->roster, job, &cancelled);
        else
            scheduler->cancelled[place] = MAX(scheduler->cancelled[place], message.id);
    }
}

static void admit(struct scheduler *scheduler, struct message message)
{
    /* Reading these first is what bounds their ring: none outlives the next request in its place.
     */
    cancels_read(scheduler);
    const struct error *refusal = message.error ? message.error : scheduler->failure;
    if (scheduler->cancelled[limits_place_of(&scheduler->setting->limits, message.id)] ==
        message.id)
        refusal = &cancelled;
    if (!refusal && !roster_add(&scheduler->roster, message.request))
        refusal = &error_out_of_memory;
    if (refusal) {
        finish_send(scheduler, message.request, 0, refusal);
        return;
    }
    message.kind = MESSAGE_START;
    edge_send(scheduler->to_detokenizer, message);
    scheduler->has_news = true;
}

/* Returns the next deadline. */
static uint64_t deadlines_enforce(struct roster *roster, uint64_t now_ns)
{
    for (struct heap_node *next; (next = roster->deadlines.first);) {
        if ((uint64_t)next->key.major > now_ns)
            return (uint64_t)next->key.major;
        roster_fail(roster, OWNER_OF(next, struct job, deadline), &timed_out);
    }
    return ACTOR_IDLE;
}

static void detokenizer_hear(struct scheduler *scheduler, struct message message)
{
    if (message.kind == MESSAGE_RECYCLE) {
        scheduler->spare_steps[scheduler->spare_step_count++] = message.step;
        return;
    }
    scheduler->has_news = true;
    struct job *job = roster_find(&scheduler->roster, message.id);
    if (job && message.kind == MESSAGE_STOP)
        roster_end(&scheduler->roster, &job->sequences[message.number]);
    else if (job)
        roster_fail(&scheduler->roster, job, &cancelled); /* the detokenizer has the real cause */
}

/* ---- Steps ---- */

static void reserve(struct scheduler *scheduler)
{
    const struct roster *roster = &scheduler->roster;
    bool has_work = roster->running_count > 0 || roster->waiting.count > 0 || roster->leaving;
    bool has_room = scheduler->spare_step_count > 0 &&
                    scheduler->steps_sent - scheduler->steps_done < DEVICE_STEPS_IN_FLIGHT;
    if (!scheduler->has_news || !has_work || !has_room || scheduler->awaits_group)
        return;
    struct step *step = scheduler->spare_steps[scheduler->spare_step_count - 1];
    struct reservation *reservation = claims_draft(&scheduler->claims, step);
    scheduler->has_news = false;
    scheduler->awaits_kv_manager = true;
    edge_send(scheduler->to_kv_manager,
              (struct message){MESSAGE_RESERVE, .reservation = reservation});
}

static void step_send(struct scheduler *scheduler, struct step *step)
{
    planner_fill(&scheduler->planner, &step->plan);
    if (scheduler->failure || step->plan.token_count + step->plan.copy_count == 0)
        return;
    step->number = scheduler->steps_sent++;
    scheduler->spare_step_count--;
    scheduler->in_flight[step->number % DEVICE_STEPS_IN_FLIGHT] = step;
    scheduler->has_news = true;
    edge_send(scheduler->to_coordinator, (struct message){MESSAGE_STEP, .step = step});
}

static void room_make(struct scheduler *scheduler)
{
    /* A step in flight may be using the victim's blocks, and may end others when it lands. */
    if (scheduler->steps_sent > scheduler->steps_done || scheduler->has_news)
        return;
    const struct sequence *victim = roster_last_running(&scheduler->roster);
    struct claim *claim = claims_draft_preemption(&scheduler->claims);
    scheduler->awaits_kv_manager = true;
    edge_send(scheduler->to_kv_manager,
              (struct message){MESSAGE_PREEMPT, .id = victim->job->request->id, .claim = claim});
}

static void kv_manager_hear(struct scheduler *scheduler, struct message message)
{
    scheduler->awaits_kv_manager = false;
    if (message.kind == MESSAGE_FORGOTTEN) {
        edge_send(scheduler->to_coordinator, message);
        return;
    }
    if (message.kind == MESSAGE_PREEMPTED) {
        claims_settle_preemption(&scheduler->claims);
        scheduler->has_news = true;
        return;
    }
    scheduler->has_news = claims_settle(&scheduler->claims);
    if (message.kind == MESSAGE_GRANTED)
        step_send(scheduler, message.reservation->step);
    else
        room_make(scheduler);
}

static void step_land(struct scheduler *scheduler, struct step *step)
{
    scheduler->steps_done++;
    stat_add(&scheduler->setting->stats->steps, 1);
    planner_land(&scheduler->planner, step);
    edge_send(scheduler->to_detokenizer, (struct message){MESSAGE_TOKENS, .step = step});
}

/* ---- The group ---- */

static void steps_abandon(struct scheduler *scheduler)
{
    while (scheduler->steps_done < scheduler->steps_sent) {
        struct step *step = scheduler->in_flight[scheduler->steps_done++ % DEVICE_STEPS_IN_FLIGHT];
        planner_abandon(&scheduler->planner, &step->plan);
        scheduler->abandoned[scheduler->abandoned_count++] = step;
    }
}

static void group_lose(struct scheduler *scheduler)
{
    steps_abandon(scheduler);
    roster_lose_kv(&scheduler->roster);
    scheduler->awaits_group = true;
    scheduler->awaits_kv_manager = true;
    edge_send(scheduler->to_kv_manager, (struct message){.kind = MESSAGE_FORGET});
}

static void group_resume(struct scheduler *scheduler)
{
    scheduler->awaits_group = false;
    while (scheduler->abandoned_count > 0)
        scheduler->spare_steps[scheduler->spare_step_count++] =
            scheduler->abandoned[--scheduler->abandoned_count];
}

static void group_fail(struct scheduler *scheduler, const struct error *error)
{
    struct roster *roster = &scheduler->roster;
    scheduler->failure = error;
    scheduler->setting->stats->failure = error;
    steps_abandon(scheduler);
    for (uint32_t place = 0; place < scheduler->setting->limits.max_queue; place++) {
        if (roster->jobs[place])
            roster_fail(roster, roster->jobs[place], error);
    }
}

static void coordinator_hear(struct scheduler *scheduler, struct message message)
{
    scheduler->has_news = true;
    if (message.kind == MESSAGE_STEP_DONE)
        step_land(scheduler, message.step);
    else if (message.kind == MESSAGE_GROUP_LOST)
        group_lose(scheduler);
    else if (message.kind == MESSAGE_GROUP_READY)
        group_resume(scheduler);
    else
        group_fail(scheduler, message.error);
}

uint64_t scheduler_step(void *state, uint64_t now_ns)
{
    struct scheduler *scheduler = state;
    struct message message;
    if (edge_receive(scheduler->from_kv_manager, &message))
        kv_manager_hear(scheduler, message);
    /* The KV manager answers at once, and other mail keeps until it has, so an answer always
     * meets the roster that asked the question. */
    if (scheduler->awaits_kv_manager)
        return ACTOR_IDLE;

    while (edge_receive(scheduler->from_coordinator, &message))
        coordinator_hear(scheduler, message);
    while (edge_receive(scheduler->from_detokenizer, &message))
        detokenizer_hear(scheduler, message);
    while (edge_receive(scheduler->from_tokenizer, &message))
        admit(scheduler, message);
    cancels_read(scheduler);
    uint64_t deadline_ns = deadlines_enforce(&scheduler->roster, now_ns);

    stat_set(&scheduler->setting->stats->sequences_running, scheduler->roster.running_count);
    stat_set(&scheduler->setting->stats->sequences_waiting, scheduler->roster.waiting.count);
    ended_jobs_finish(scheduler);
    reserve(scheduler);
    return deadline_ns;
}
