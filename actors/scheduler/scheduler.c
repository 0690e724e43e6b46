/* The scheduler actor. It only moves mail: roster.c keeps the books, policy.c and router.c make the
 * choices, and replica.c takes each replica through its steps. */
#include "actors/scheduler/scheduler.h"

#include "runtime/stage.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_REPLICA(each, scheduler)              \
    for (struct replica *each = (scheduler)->replicas; \
         each < (scheduler)->replicas + (scheduler)->setting->limits.replicas; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void figures_publish(const struct scheduler *scheduler)
{
    uint64_t running = 0;
    uint64_t waiting = 0;
    uint64_t ready = 0;
    FOR_EACH_REPLICA (replica, scheduler) {
        running += replica->roster.running_count;
        waiting += replica->roster.waiting_count;
        ready += !replica->is_lost;
    }
    stat_set(&scheduler->setting->stats->sequences_running, running);
    stat_set(&scheduler->setting->stats->sequences_waiting, waiting);
    stat_set(&scheduler->setting->stats->replicas_ready, ready);
}

bool scheduler_init(struct scheduler *scheduler, struct arena *arena)
{
    const struct setting *setting = scheduler->setting;
    struct docket *docket = &scheduler->docket;
    if (!docket_init(docket, arena, &setting->limits))
        return false;
    FOR_EACH_REPLICA (replica, scheduler) {
        if (!replica_init(replica, arena, docket))
            return false;
    }
    figures_publish(scheduler);
    scheduler->cancelled = arena_new(arena, setting->limits.max_queue, sizeof(troupe_id));
    return scheduler->cancelled &&
           router_init(&scheduler->router, arena, setting, docket, scheduler->replicas);
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler->setting)
        return;
    FOR_EACH_REPLICA (replica, scheduler)
        replica_free(replica);
}

/* ---- Requests coming and going ---- */

static void finish_send(struct scheduler *scheduler, struct request *request,
                        uint32_t cached_tokens, const struct error *error)
{
    if (request->grammar)
        edge_send(scheduler->to_tokenizer, (struct message){MESSAGE_RELEASE, .id = request->id,
                                                            .grammar = request->grammar});
    edge_send(scheduler->to_detokenizer,
              (struct message){MESSAGE_FINISH, cached_tokens, request->id, .request = request,
                               .error = error});
}

static void ended_jobs_finish(struct scheduler *scheduler)
{
    struct docket *docket = &scheduler->docket;
    for (struct job **link = &docket->ended, *job; (job = *link);) {
        if (job->masks_out > 0) {
            link = &job->next_ended;
            continue;
        }
        *link = job->next_ended;
        replica_of(job)->has_news = true;
        struct request *request = job->request;
        uint32_t cached_tokens = job->cached_tokens;
        const struct error *error = job->error;
        docket_close(docket, job);
        finish_send(scheduler, request, cached_tokens, error);
    }
}

static void cancels_read(struct scheduler *scheduler)
{
    struct message message;
    while (edge_receive(scheduler->from_host, &message)) {
        struct job *job = docket_find(&scheduler->docket, message.id);
        uint32_t place = limits_place_of(&scheduler->setting->limits, message.id);
        if (job)
            job_fail(job, &request_cancelled);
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
        refusal = &request_cancelled;
    struct replica *replica = refusal ? NULL : router_choose(&scheduler->router, message.request);
    if (!replica || !roster_add(&replica->roster, message.request)) {
        finish_send(scheduler, message.request, 0, refusal ? refusal : &error_out_of_memory);
        return;
    }
    message.kind = MESSAGE_START;
    edge_send(scheduler->to_detokenizer, message);
    replica->has_news = true;
}

/* Returns the next deadline. */
static uint64_t deadlines_enforce(struct docket *docket, uint64_t now_ns)
{
    for (struct heap_node *next; (next = docket->deadlines.first);) {
        if ((uint64_t)next->key.major > now_ns)
            return (uint64_t)next->key.major;
        job_fail(OWNER_OF(next, struct job, deadline), &request_timed_out);
    }
    return ACTOR_IDLE;
}

static void detokenizer_hear(struct scheduler *scheduler, struct message message)
{
    if (message.kind == MESSAGE_RECYCLE) {
        replica_recycle(&scheduler->replicas[message.step->replica], message.step);
        return;
    }
    struct job *job = docket_find(&scheduler->docket, message.id);
    if (!job)
        return;
    replica_of(job)->has_news = true;
    if (message.kind == MESSAGE_STOP)
        sequence_end(&job->sequences[message.number]);
    else
        job_fail(job, &request_cancelled); /* the detokenizer has the real cause */
}

/* ---- Replicas ---- */

static void engine_fail_if_last(struct scheduler *scheduler, const struct error *cause)
{
    FOR_EACH_REPLICA (replica, scheduler) {
        if (!replica->is_given_up)
            return;
    }
    scheduler->last_cause = *cause;
    const struct error *error = scheduler->failure = &scheduler->last_cause;
    scheduler->setting->stats->failure = error;
    FOR_EACH_REPLICA (replica, scheduler)
        edge_send(replica->to_coordinator, (struct message){.kind = MESSAGE_ENGINE_FAILED});
    for (uint32_t place = 0; place < scheduler->setting->limits.max_queue; place++) {
        if (scheduler->docket.jobs[place])
            job_fail(scheduler->docket.jobs[place], error);
    }
}

static void coordinator_hear(struct scheduler *scheduler, struct replica *replica,
                             struct message message)
{
    if (scheduler->failure)
        return;
    bool is_last = true;
    FOR_EACH_REPLICA (other, scheduler)
        is_last &= other == replica || other->is_lost;
    replica_hear_coordinator(replica, message, is_last);
    if (message.kind == MESSAGE_GROUP_READY)
        router_forget(&scheduler->router, replica);
    else if (message.kind == MESSAGE_GROUP_FAILED)
        engine_fail_if_last(scheduler, message.error);
}

/* The sequence may have moved meanwhile, and then both replicas can get further. */
static void masker_hear(struct scheduler *scheduler, struct message message)
{
    struct replica *replica = &scheduler->replicas[message.guide->replica];
    replica->has_news = replica_of(message.guide->sequence->job)->has_news = true;
    guides_settle(&replica->guides, message);
}

/* A KV manager answers at once, and other mail keeps until it has, so an answer always meets the
 * roster that asked the question. */
static bool kv_managers_have_answered(struct scheduler *scheduler)
{
    bool have_all = true;
    FOR_EACH_REPLICA (replica, scheduler) {
        struct message message;
        if (edge_receive(replica->from_kv_manager, &message))
            replica_hear_kv_manager(replica, message);
        have_all &= !replica->awaits_kv_manager;
    }
    return have_all;
}

uint64_t scheduler_step(void *state, uint64_t now_ns)
{
    struct scheduler *scheduler = state;
    scheduler->docket.now_ns = now_ns;
    if (!kv_managers_have_answered(scheduler))
        return ACTOR_IDLE;

    struct message message;
    FOR_EACH_REPLICA (replica, scheduler) {
        while (edge_receive(replica->from_coordinator, &message))
            coordinator_hear(scheduler, replica, message);
    }
    while (edge_receive(scheduler->from_masker, &message))
        masker_hear(scheduler, message);
    while (edge_receive(scheduler->from_detokenizer, &message))
        detokenizer_hear(scheduler, message);
    while (edge_receive(scheduler->from_tokenizer, &message))
        admit(scheduler, message);
    cancels_read(scheduler);
    uint64_t deadline_ns = deadlines_enforce(&scheduler->docket, now_ns);

    router_balance(&scheduler->router);
    figures_publish(scheduler);
    ended_jobs_finish(scheduler);
    FOR_EACH_REPLICA (replica, scheduler) {
        uint64_t due_ns = replica_reserve(replica, now_ns);
        if (replica->is_lost)
            due_ns = roster_time_first_waiting(&replica->roster);
        deadline_ns = MIN(deadline_ns, due_ns);
    }
    return deadline_ns;
}
