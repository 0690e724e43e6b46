/* The tokenizer actor. A request has up to two tasks, its prompt and then its grammar. A grammar's
 * cost is not known beforehand, so it is tried under a small limit here, and then under larger
 * ones by the worker. */
#include "actors/tokenizer.h"

#include "actors/tokenizer_worker.h"
#include "runtime/stage.h"

enum {
    /* A long task counts as arriving later, so that shorter ones pass it, but only for so long. */
    DELAY_NS_PER_BYTE = 1000,
    DELAY_NS_PER_EDGE = 4000,
};

bool tokenizer_actor_init(struct tokenizer_actor *tokenizer, struct arena *arena)
{
    uint32_t places = tokenizer->setting->limits.max_queue;
    tokenizer->limits = (struct tokenizer_limits){
        .short_bytes = 32 << 10,
        .class_edges = {1 << 14, 1 << 17, GRAMMAR_MOST_EDGES},
        .class_bytes = 64 << 20,
        .tiny_edges = 1 << 10,
    };
    tokenizer->pending = arena_new(arena, places, sizeof *tokenizer->pending);
    return tokenizer->pending && share_table_init(&tokenizer->shares, arena, places) &&
           grammar_store_init(&tokenizer->grammars, arena, places);
}

void tokenizer_actor_free(struct tokenizer_actor *tokenizer)
{
    grammar_store_free(&tokenizer->grammars);
}

/* ---- Waiting and leaving ---- */

static struct pending *pending_of(const struct tokenizer_actor *tokenizer, troupe_id id)
{
    return &tokenizer->pending[limits_place_of(&tokenizer->setting->limits, id)];
}

static enum grammar_class class_of(enum lane lane)
{
    return lane == LANE_MEDIUM_GRAMMAR ? GRAMMAR_MEDIUM : GRAMMAR_LARGE;
}

static enum lane lane_of(enum grammar_class class)
{
    return class == GRAMMAR_LARGE ? LANE_LARGE_GRAMMAR : LANE_MEDIUM_GRAMMAR;
}

static int64_t task_delay_ns(const struct tokenizer_actor *tokenizer, const struct request *request,
                             enum lane lane)
{
    if (lane == LANE_SHORT)
        return 0;
    if (lane == LANE_LONG_INPUT)
        return (int64_t)request->input_bytes * DELAY_NS_PER_BYTE;
    return (int64_t)request->list->form_bytes * DELAY_NS_PER_BYTE +
           (int64_t)tokenizer->limits.class_edges[class_of(lane)] * DELAY_NS_PER_EDGE;
}

static void lane_enter(struct tokenizer_actor *tokenizer, struct pending *pending, enum lane lane)
{
    const struct request *request = pending->request;
    pending->lane = lane;
    pending->entry.delay_ns = request_delay_ns(request) + task_delay_ns(tokenizer, request, lane);
    pending->entry.due_ns = (int64_t)request->arrival_ns + pending->entry.delay_ns;
    pending->flow = share_join(&tokenizer->shares, &tokenizer->lanes[lane], request->list->owner);
    fair_queue_add(pending->flow, &pending->entry);
}

static void lane_leave(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    fair_queue_remove(pending->flow, &pending->entry);
    share_leave(&tokenizer->shares, pending->flow);
    pending->flow = NULL;
}

static struct pending *lane_first(const struct tokenizer_actor *tokenizer, enum lane lane)
{
    struct fair_entry *first = tokenizer->lanes[lane].first;
    return first ? OWNER_OF(first, struct pending, entry) : NULL;
}

static void turn_take(struct tokenizer_actor *tokenizer, struct pending *pending, uint64_t now_ns)
{
    share_take_turn(pending->flow, now_ns);
    share_take_turn(pending->flow->parent, now_ns);
    lane_leave(tokenizer, pending);
}

static void deadline_drop(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    if (pending->has_deadline)
        heap_remove(&tokenizer->deadlines, &pending->deadline);
    pending->has_deadline = false;
}

static void admit_send(struct tokenizer_actor *tokenizer, struct pending *pending,
                       const struct error *error)
{
    struct request *request = pending->request;
    deadline_drop(tokenizer, pending);
    pending->request = NULL;
    edge_send(tokenizer->to_scheduler, (struct message){MESSAGE_ADMIT, .id = request->id,
                                                        .request = request, .error = error});
}

static void pending_refuse(struct tokenizer_actor *tokenizer, struct pending *pending,
                           const struct error *error)
{
    if (pending->flow) {
        lane_leave(tokenizer, pending);
        admit_send(tokenizer, pending, error);
    } else {
        deadline_drop(tokenizer, pending);
        pending->refusal = error;
    }
}

/* ---- Tasks ---- */

static bool class_has_room(const struct tokenizer_actor *tokenizer, enum grammar_class class)
{
    return tokenizer->grammars.bytes[class] < tokenizer->limits.class_bytes;
}

/* False if its grammar is not stored. While others wait for room in that grammar's class, the
 * request waits behind them, or the grammars there might never be released. */
static bool grammar_reuse(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    struct stored_grammar *stored = grammar_store_find(&tokenizer->grammars, pending->request);
    if (!stored)
        return false;
    const struct pending *first = lane_first(tokenizer, lane_of(stored->class));
    bool must_wait = stored->class != GRAMMAR_SMALL && !class_has_room(tokenizer, stored->class) &&
                     first && first != pending;
    if (pending->flow)
        lane_leave(tokenizer, pending);
    if (must_wait) {
        lane_enter(tokenizer, pending, lane_of(stored->class));
        return true;
    }
    stored->holders++;
    pending->request->grammar = stored;
    admit_send(tokenizer, pending, NULL);
    return true;
}

/* Only the last class says why a grammar cannot be made. */
static void compile_settle(struct tokenizer_actor *tokenizer, struct pending *pending,
                           const struct tokenizer_task *task)
{
    struct request *request = pending->request;
    if (task->grammar)
        request->grammar = grammar_store_add(&tokenizer->grammars, task->grammar);
    if (task->grammar || pending->refusal)
        admit_send(tokenizer, pending, pending->refusal);
    else if (task->class == GRAMMAR_LARGE || request->error.status == TROUPE_NO_MEMORY)
        admit_send(tokenizer, pending, &request->error);
    else
        lane_enter(tokenizer, pending, lane_of(task->class + 1));
}

static void grammar_begin(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    const struct tokenizer_limits *limits = &tokenizer->limits;
    if (grammar_reuse(tokenizer, pending))
        return;
    if (pending->request->list->form_bytes > limits->short_bytes) {
        lane_enter(tokenizer, pending, LANE_MEDIUM_GRAMMAR);
        return;
    }
    struct tokenizer_task task = {pending->request, GRAMMAR_SMALL,
                                  .most_edges = class_has_room(tokenizer, GRAMMAR_SMALL)
                                                    ? limits->class_edges[GRAMMAR_SMALL]
                                                    : limits->tiny_edges};
    tokenizer_task_run(tokenizer->setting, &task);
    compile_settle(tokenizer, pending, &task);
}

static void prompt_settle(struct tokenizer_actor *tokenizer, struct pending *pending,
                          const struct tokenizer_task *task)
{
    if (pending->refusal || task->has_failed)
        admit_send(tokenizer, pending, pending->refusal ? pending->refusal : &task->request->error);
    else if (task->request->style.needs_grammar)
        grammar_begin(tokenizer, pending);
    else
        admit_send(tokenizer, pending, NULL);
}

/* False if there was none. */
static bool short_task_run(struct tokenizer_actor *tokenizer, uint64_t now_ns)
{
    struct pending *pending = lane_first(tokenizer, LANE_SHORT);
    if (!pending)
        return false;
    turn_take(tokenizer, pending, now_ns);
    struct tokenizer_task task = {.request = pending->request};
    tokenizer_task_run(tokenizer->setting, &task);
    prompt_settle(tokenizer, pending, &task);
    return true;
}

/* The request that is due first, of those for whose grammar there is room. */
static struct pending *long_task_choose(const struct tokenizer_actor *tokenizer)
{
    struct pending *chosen = NULL;
    int64_t chosen_due_ns = INT64_MAX;
    for (enum lane lane = LANE_LONG_INPUT; lane < LANES; lane++) {
        const struct share *tenant = share_first_child(&tokenizer->lanes[lane]);
        if (tenant && share_due_ns(tenant) < chosen_due_ns &&
            (lane == LANE_LONG_INPUT || class_has_room(tokenizer, class_of(lane)))) {
            chosen = lane_first(tokenizer, lane);
            chosen_due_ns = share_due_ns(tenant);
        }
    }
    return chosen;
}

static void long_task_send(struct tokenizer_actor *tokenizer, uint64_t now_ns)
{
    /* A grammar may have been stored for another request while these waited. */
    for (enum lane lane = LANE_MEDIUM_GRAMMAR; lane < LANES; lane++) {
        while (lane_first(tokenizer, lane) && grammar_reuse(tokenizer, lane_first(tokenizer, lane)))
            continue;
    }
    struct tokenizer_task *task = &tokenizer->worker_task;
    struct pending *pending = task->request ? NULL : long_task_choose(tokenizer);
    if (!pending)
        return;
    turn_take(tokenizer, pending, now_ns);
    *task = (struct tokenizer_task){pending->request, .class = class_of(pending->lane)};
    if (pending->lane != LANE_LONG_INPUT)
        task->most_edges = tokenizer->limits.class_edges[task->class];
    edge_send(tokenizer->to_worker,
              (struct message){MESSAGE_TASK, .id = task->request->id, .task = task});
}

/* ---- Mail ---- */

static void submit_handle(struct tokenizer_actor *tokenizer, struct request *request)
{
    struct pending *pending = pending_of(tokenizer, request->id);
    *pending = (struct pending){request, .entry.node.key.minor = tokenizer->submits++};
    pending->has_deadline = request->asked.timeout_ms && !request->asked.timeout_from_start;
    if (pending->has_deadline) {
        pending->deadline.key.major = request_deadline_ns(request, request->list->opened_ns);
        heap_insert(&tokenizer->deadlines, &pending->deadline);
    }
    bool is_short = request->input_bytes <= tokenizer->limits.short_bytes;
    lane_enter(tokenizer, pending, is_short ? LANE_SHORT : LANE_LONG_INPUT);
}

/* A CANCEL that overtakes its SUBMIT is left to the scheduler, which gets it too. */
static void host_handle(struct tokenizer_actor *tokenizer, struct message message)
{
    struct pending *pending = pending_of(tokenizer, message.id);
    if (message.kind == MESSAGE_SUBMIT)
        submit_handle(tokenizer, message.request);
    else if (pending->request && pending->request->id == message.id)
        pending_refuse(tokenizer, pending, &request_cancelled);
}

static void worker_handle(struct tokenizer_actor *tokenizer, struct message message)
{
    struct tokenizer_task task = *message.task;
    tokenizer->worker_task.request = NULL;
    struct pending *pending = pending_of(tokenizer, message.id);
    (task.most_edges ? compile_settle : prompt_settle)(tokenizer, pending, &task);
}

/* Returns the next deadline. */
static uint64_t deadlines_enforce(struct tokenizer_actor *tokenizer, uint64_t now_ns)
{
    for (struct heap_node *next; (next = tokenizer->deadlines.first);) {
        if ((uint64_t)next->key.major > now_ns)
            return (uint64_t)next->key.major;
        pending_refuse(tokenizer, OWNER_OF(next, struct pending, deadline), &request_timed_out);
    }
    return ACTOR_IDLE;
}

uint64_t tokenizer_actor_step(void *state, uint64_t now_ns)
{
    struct tokenizer_actor *tokenizer = state;
    struct message message;
    while (edge_receive(tokenizer->from_host, &message))
        host_handle(tokenizer, message);
    /* After the SUBMITs, so that a place's last RELEASE is read before its next ADMIT is sent. */
    while (edge_receive(tokenizer->from_scheduler, &message))
        grammar_store_release(&tokenizer->grammars, message.grammar);
    uint64_t deadline_ns = deadlines_enforce(tokenizer, now_ns);
    if (edge_receive(tokenizer->from_worker, &message))
        worker_handle(tokenizer, message);
    long_task_send(tokenizer, now_ns);
    return short_task_run(tokenizer, now_ns) ? ACTOR_AGAIN : deadline_ns;
}
