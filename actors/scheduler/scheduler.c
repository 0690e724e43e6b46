/* The scheduler actor. It only moves mail: roster.c keeps the books, policy.c and router.c make the
 * choices, and replica.c takes each replica through its steps. */
#include "actors/scheduler/scheduler.h"

#include "runtime/actor_thread.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_REPLICA(each, scheduler)              \
    for (struct replica *each = (scheduler)->replicas; \
         each < (scheduler)->replicas + (scheduler)->config->limits.replicas; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void figures_publish(const struct scheduler *scheduler)
{
    uint64_t running = 0;
    uint64_t waiting = 0;
    uint64_t ready = 0;
    FOR_EACH_REPLICA (replica, scheduler) {
        running += replica->run_queue.running_count;
        waiting += replica->run_queue.waiting_count;
        ready += !replica->is_lost;
    }
    stat_set(&scheduler->config->stats->sequences_running, running);
    stat_set(&scheduler->config->stats->sequences_waiting, waiting);
    stat_set(&scheduler->config->stats->replicas_ready, ready);
}

bool scheduler_init(struct scheduler *scheduler, struct arena *arena)
{
    const struct actor_config *config = scheduler->config;
    struct request_table *request_table = &scheduler->request_table;
    if (!request_table_init(request_table, arena, &config->limits))
        return false;
    FOR_EACH_REPLICA (replica, scheduler) {
        if (!replica_init(replica, arena, request_table))
            return false;
    }
    figures_publish(scheduler);
    scheduler->cancelled = arena_new(arena, config->limits.max_queue, sizeof(troupe_id));
    return scheduler->cancelled &&
           router_init(&scheduler->router, arena, config, request_table, scheduler->replicas);
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler->config)
        return;
    FOR_EACH_REPLICA (replica, scheduler)
        replica_free(replica);
}

/* ---- Requests coming and going ---- */

static void finish_send(struct scheduler *scheduler, struct request *request,
                        uint32_t cached_tokens, const struct error *error)
{
    if (request->grammar)
        channel_send(scheduler->to_tokenizer, (struct message){MESSAGE_RELEASE, .id = request->id,
                                                               .grammar = request->grammar});
    channel_send(scheduler->to_detokenizer,
                 (struct message){MESSAGE_FINISH, cached_tokens, request->id, .request = request,
                                  .error = error});
}

static void ended_requests_finish(struct scheduler *scheduler)
{
    struct request_table *request_table = &scheduler->request_table;
    for (struct request_state **link = &request_table->ended, *request_state;
         (request_state = *link);) {
        if (request_state->masks_out > 0) {
            link = &request_state->next_ended;
            continue;
        }
        *link = request_state->next_ended;
        replica_of(request_state)->is_dirty = true;
        struct request *request = request_state->request;
        uint32_t cached_tokens = request_state->cached_tokens;
        const struct error *error = request_state->error;
        request_table_close(request_table, request_state);
        finish_send(scheduler, request, cached_tokens, error);
    }
}

static void cancels_read(struct scheduler *scheduler)
{
    struct message message;
    while (channel_receive(scheduler->from_host, &message)) {
        struct request_state *request_state =
            request_table_find(&scheduler->request_table, message.id);
        uint32_t place = limits_request_index(&scheduler->config->limits, message.id);
        if (request_state)
            request_state_fail(request_state, &request_cancelled);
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
    if (scheduler->cancelled[limits_request_index(&scheduler->config->limits, message.id)] ==
        message.id)
        refusal = &request_cancelled;
    struct replica *replica = refusal ? NULL : router_choose(&scheduler->router, message.request);
    if (!replica || !run_queue_add(&replica->run_queue, message.request)) {
        finish_send(scheduler, message.request, 0, refusal ? refusal : &error_out_of_memory);
        return;
    }
    message.kind = MESSAGE_START;
    channel_send(scheduler->to_detokenizer, message);
    replica->is_dirty = true;
}

/* Returns the next deadline. */
static uint64_t deadlines_enforce(struct request_table *request_table, uint64_t now_ns)
{
    for (struct heap_node *next; (next = request_table->deadlines.first);) {
        if ((uint64_t)next->key.major > now_ns)
            return (uint64_t)next->key.major;
        request_state_fail(OWNER_OF(next, struct request_state, deadline), &request_timed_out);
    }
    return ACTOR_IDLE;
}

static void detokenizer_handle(struct scheduler *scheduler, struct message message)
{
    if (message.kind == MESSAGE_RECYCLE) {
        replica_recycle(&scheduler->replicas[message.step->replica], message.step);
        return;
    }
    struct request_state *request_state = request_table_find(&scheduler->request_table, message.id);
    if (!request_state)
        return;
    replica_of(request_state)->is_dirty = true;
    if (message.kind == MESSAGE_STOP)
        sequence_end(&request_state->sequences[message.number]);
    else
        request_state_fail(request_state,
                           &request_cancelled); /* the detokenizer has the real cause */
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
    scheduler->config->stats->failure = error;
    FOR_EACH_REPLICA (replica, scheduler)
        channel_send(replica->to_coordinator, (struct message){.kind = MESSAGE_ENGINE_FAILED});
    for (uint32_t place = 0; place < scheduler->config->limits.max_queue; place++) {
        if (scheduler->request_table.requests[place])
            request_state_fail(scheduler->request_table.requests[place], error);
    }
}

static void coordinator_handle(struct scheduler *scheduler, struct replica *replica,
                               struct message message)
{
    if (scheduler->failure)
        return;
    bool is_last = true;
    FOR_EACH_REPLICA (other, scheduler)
        is_last &= other == replica || other->is_lost;
    replica_handle_coordinator(replica, message, is_last);
    if (message.kind == MESSAGE_GROUP_READY)
        router_forget(&scheduler->router, replica);
    else if (message.kind == MESSAGE_GROUP_FAILED)
        engine_fail_if_last(scheduler, message.error);
}

/* The sequence may have moved meanwhile, and then both replicas can get further. */
static void grammar_actor_handle(struct scheduler *scheduler, struct message message)
{
    struct replica *replica = &scheduler->replicas[message.mask_request->replica];
    replica->is_dirty = replica_of(message.mask_request->sequence->request_state)->is_dirty = true;
    mask_client_settle(&replica->mask_client, message);
}

/* A KV manager answers at once, and other mail keeps until it has, so an answer always meets the
 * run queue that asked the question. */
static bool kv_managers_have_answered(struct scheduler *scheduler)
{
    bool have_all = true;
    FOR_EACH_REPLICA (replica, scheduler) {
        struct message message;
        if (channel_receive(replica->from_kv_manager, &message))
            replica_handle_kv_manager(replica, message);
        have_all &= !replica->awaits_kv_manager;
    }
    return have_all;
}

uint64_t scheduler_run_once(void *state, uint64_t now_ns)
{
    struct scheduler *scheduler = state;
    scheduler->request_table.now_ns = now_ns;
    if (!kv_managers_have_answered(scheduler))
        return ACTOR_IDLE;

    struct message message;
    FOR_EACH_REPLICA (replica, scheduler) {
        while (channel_receive(replica->from_coordinator, &message))
            coordinator_handle(scheduler, replica, message);
    }
    while (channel_receive(scheduler->from_grammar_actor, &message))
        grammar_actor_handle(scheduler, message);
    while (channel_receive(scheduler->from_detokenizer, &message))
        detokenizer_handle(scheduler, message);
    while (channel_receive(scheduler->from_tokenizer, &message))
        admit(scheduler, message);
    cancels_read(scheduler);
    uint64_t deadline_ns = deadlines_enforce(&scheduler->request_table, now_ns);

    router_balance(&scheduler->router);
    figures_publish(scheduler);
    ended_requests_finish(scheduler);
    FOR_EACH_REPLICA (replica, scheduler) {
        uint64_t due_ns = replica_reserve(replica, now_ns);
        if (replica->is_lost)
            due_ns = run_queue_time_first_waiting(&replica->run_queue);
        deadline_ns = MIN(deadline_ns, due_ns);
    }
    return deadline_ns;
}
