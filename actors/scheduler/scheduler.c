/* The scheduler actor, which reads messages and dispatches them. run_queue.c tracks the sequences,
 * policy/ makes the decisions, and replica.c takes each replica through its steps. */
#include "actors/scheduler/scheduler.h"

#include "runtime/actor_thread.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOR_EACH_REPLICA(each, scheduler)              \
    for (struct replica *each = (scheduler)->replicas; \
         each < (scheduler)->replicas + (scheduler)->config->limits.replicas; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void stats_publish(const struct scheduler *scheduler)
{
    uint64_t running = 0;
    uint64_t waiting = 0;
    uint64_t ready = 0;
    FOR_EACH_REPLICA (replica, scheduler) {
        running += replica->queue.running_count;
        waiting += replica->queue.waiting_count;
        ready += !replica->is_lost;
    }
    stat_set(&scheduler->config->stats->sequences_running, running);
    stat_set(&scheduler->config->stats->sequences_waiting, waiting);
    stat_set(&scheduler->config->stats->replicas_ready, ready);
}

bool scheduler_init(struct scheduler *scheduler, const struct actor_config *config,
                    struct scheduler_channels channels,
                    const struct replica_channels *replica_channels, struct arena *arena)
{
    *scheduler = (struct scheduler){.config = config, .channels = channels};
    struct request_table *table = &scheduler->table;
    scheduler->replicas = arena_new(arena, config->limits.replicas, sizeof *scheduler->replicas);
    scheduler->cancelled = arena_new(arena, config->limits.max_queue, sizeof(troupe_id));
    if (arena->failed || !request_table_init(table, arena, &config->limits))
        return false;
    for (uint32_t i = 0; i < config->limits.replicas; i++) {
        if (!replica_init(&scheduler->replicas[i], config, i, replica_channels[i], table, arena))
            return false;
    }
    stats_publish(scheduler);
    return router_init(&scheduler->router, arena, config, table, scheduler->replicas);
}

void scheduler_free(struct scheduler *scheduler)
{
    if (!scheduler->replicas)
        return;
    FOR_EACH_REPLICA (replica, scheduler)
        replica_free(replica);
}

/* ---- Requests ---- */

static void finish_send(struct scheduler *scheduler, struct finish_payload finish)
{
    troupe_id id = finish.request->id;
    if (finish.request->grammar)
        channel_send(scheduler->channels.to_tokenizer,
                     (struct message){MESSAGE_GRAMMAR_RELEASE, .id = id});
    channel_send(scheduler->channels.to_detokenizer,
                 (struct message){MESSAGE_FINISH, .id = id, .finish = finish});
}

static void requests_finish(struct scheduler *scheduler)
{
    for (struct request_state **pointer = &scheduler->table.finishing, *state;
         (state = *pointer);) {
        if (state->masks_in_flight > 0) {
            pointer = &state->next_finishing;
            continue;
        }
        *pointer = state->next_finishing;
        replica_of(state)->is_dirty = true;
        struct finish_payload finish = {state->request, state->error, state->cached_tokens,
                                        state->owns_error};
        state->request->timing = request_state_timing(state);
        request_table_remove(state);
        finish_send(scheduler, finish);
    }
}

static void cancels_read(struct scheduler *scheduler)
{
    struct message message;
    while (channel_receive(scheduler->channels.from_host, &message)) {
        struct request_state *state = request_table_find(&scheduler->table, message.id);
        uint32_t index = limits_request_index(&scheduler->config->limits, message.id);
        if (state)
            run_queue_fail(state, &request_cancelled);
        else
            scheduler->cancelled[index] = MAX(scheduler->cancelled[index], message.id);
    }
}

static void tokenized_handle(struct scheduler *scheduler, struct tokenized_payload tokenized)
{
    /* This bounds the host's ring: a CANCEL is read before the next request with its index. */
    cancels_read(scheduler);
    troupe_id id = tokenized.request->id;
    const struct error *error = tokenized.error ? tokenized.error : scheduler->failure;
    if (scheduler->cancelled[limits_request_index(&scheduler->config->limits, id)] == id)
        error = &request_cancelled;
    struct replica *replica = error ? NULL : router_choose(&scheduler->router, tokenized.request);
    struct request_state *state =
        replica ? request_table_add(&scheduler->table, tokenized.request) : NULL;
    if (!state) {
        finish_send(scheduler,
                    (struct finish_payload){tokenized.request,
                                            .error = error ? error : &error_out_of_memory});
        return;
    }
    run_queue_add(&replica->queue, state);
    replica->is_dirty = true;
    channel_send(scheduler->channels.to_detokenizer,
                 (struct message){MESSAGE_START, .id = id, .start = {tokenized.request}});
}

/* Returns the next deadline. */
static uint64_t deadlines_enforce(struct request_table *table, uint64_t now_ns)
{
    for (struct heap_node *next; (next = table->deadlines.first);) {
        if ((uint64_t)next->key.major > now_ns)
            return (uint64_t)next->key.major;
        run_queue_fail(OWNER_OF(next, struct request_state, deadline), &request_timed_out);
    }
    return ACTOR_IDLE;
}

static void detokenizer_handle(struct scheduler *scheduler, struct message message)
{
    if (message.kind == MESSAGE_RECYCLE) {
        struct step *step = message.recycle.step;
        replica_recycle(&scheduler->replicas[step->replica], step);
        return;
    }
    struct request_state *state = request_table_find(&scheduler->table, message.id);
    if (!state)
        return;
    replica_of(state)->is_dirty = true;
    if (message.kind == MESSAGE_STOP)
        run_queue_end(&state->sequences[message.stop.choice]);
    else
        run_queue_fail(state, &request_cancelled); /* the detokenizer reports the real cause */
}

/* ---- Replicas ---- */

static void engine_fail_if_all_given_up(struct scheduler *scheduler, const struct error *cause)
{
    FOR_EACH_REPLICA (replica, scheduler) {
        if (!replica->is_given_up)
            return;
    }
    scheduler->failure_cause = *cause;
    const struct error *error = scheduler->failure = &scheduler->failure_cause;
    scheduler->config->stats->failure = error;
    FOR_EACH_REPLICA (replica, scheduler)
        channel_send(replica->channels.to_coordinator,
                     (struct message){.kind = MESSAGE_ENGINE_FAILED});
    for (uint32_t index = 0; index < scheduler->config->limits.max_queue; index++) {
        if (scheduler->table.requests[index])
            run_queue_fail(scheduler->table.requests[index], error);
    }
}

static void coordinator_handle(struct scheduler *scheduler, struct replica *replica,
                               struct message message)
{
    bool is_only_ready_replica = true;
    FOR_EACH_REPLICA (other, scheduler)
        is_only_ready_replica &= other == replica || other->is_lost;
    replica_handle_coordinator(replica, message, is_only_ready_replica);
    if (message.kind == MESSAGE_GROUP_READY)
        router_clear_prefixes(&scheduler->router, replica);
}

/* All messages are read before the engine fails, since a later one may be a GROUP_READY. */
static void coordinators_read(struct scheduler *scheduler)
{
    const struct error *cause = NULL;
    FOR_EACH_REPLICA (replica, scheduler) {
        struct message message;
        while (channel_receive(replica->channels.from_coordinator, &message)) {
            if (scheduler->failure)
                continue;
            coordinator_handle(scheduler, replica, message);
            if (message.kind == MESSAGE_GROUP_GIVEN_UP)
                cause = message.group_given_up.error;
        }
    }
    if (cause)
        engine_fail_if_all_given_up(scheduler, cause);
}

/* The sequence may have moved since its MASK, so two replicas may have been waiting for this. */
static void masked_handle(struct scheduler *scheduler, struct masked_payload masked)
{
    struct replica *replica = &scheduler->replicas[masked.request->replica];
    replica->is_dirty = replica_of(masked.request->sequence->parent)->is_dirty = true;
    mask_client_handle(masked);
}

/* A KV manager replies at once, and the scheduler does nothing else until then. So a run queue
 * cannot change between a message that lists its sequences and the reply. KV_INVALIDATE lists none,
 * so the scheduler finishes its current run without waiting for that reply. */
static bool kv_managers_have_replied(struct scheduler *scheduler)
{
    bool have_all = true;
    FOR_EACH_REPLICA (replica, scheduler) {
        struct message message;
        if (channel_receive(replica->channels.from_kv_manager, &message))
            replica_handle_kv_manager(replica, message);
        have_all &= !replica->awaits_kv_manager;
    }
    return have_all;
}

uint64_t scheduler_run_once(void *actor, uint64_t now_ns)
{
    struct scheduler *scheduler = actor;
    scheduler->table.now_ns = now_ns;
    if (!kv_managers_have_replied(scheduler))
        return ACTOR_IDLE;

    /* Masks come first, since a step's draws may be waiting for them to be checked. */
    struct message message;
    while (channel_receive(scheduler->channels.from_grammar_actor, &message))
        masked_handle(scheduler, message.masked);
    coordinators_read(scheduler);
    while (channel_receive(scheduler->channels.from_detokenizer, &message))
        detokenizer_handle(scheduler, message);
    while (channel_receive(scheduler->channels.from_tokenizer, &message))
        tokenized_handle(scheduler, message.tokenized);
    cancels_read(scheduler);
    uint64_t deadline_ns = deadlines_enforce(&scheduler->table, now_ns);

    router_balance(&scheduler->router);
    stats_publish(scheduler);
    requests_finish(scheduler);
    FOR_EACH_REPLICA (replica, scheduler) {
        uint64_t due_ns = replica_reserve(replica, now_ns);
        if (replica->is_lost)
            due_ns = run_queue_start_next_timeout(&replica->queue);
        deadline_ns = MIN(deadline_ns, due_ns);
    }
    return deadline_ns;
}
