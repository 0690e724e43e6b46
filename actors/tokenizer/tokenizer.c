/* The tokenizer actor. A request has up to two tasks, its prompt and then its grammar. The cost of
 * a chat's render or of a grammar is not known beforehand, so each is tried under a small limit
 * here, and then under larger ones by the worker. */
#include "actors/tokenizer/tokenizer.h"

#include "actors/tokenizer/tokenize_worker.h"
#include "runtime/integer.h"
#include "runtime/stage.h"
#include "text/template/render_limit.h"

enum {
    /* A long task counts as arriving later, so that shorter ones pass it, but only for so long. */
    DELAY_NS_PER_BYTE = 1000,
    DELAY_NS_PER_EDGE = 4000,
    SHORT_RENDER_GROWTH = 2, /* a short render may make this many times short_bytes */
    /* Multiples of class_bytes. At the first, no tenant adds to a class. Below the second, a tenant
     * with no room may still add a small grammar of 1/SPARE_EDGES_DIVISOR of that class's edges. */
    CEILING_MULTIPLE = 4,
    SPARE_MULTIPLE = 3,
    SPARE_EDGES_DIVISOR = 4,
};

bool tokenizer_actor_init(struct tokenizer_actor *tokenizer, struct arena *arena)
{
    uint32_t places = tokenizer->config->limits.max_queue;
    tokenizer->limits = (struct tokenizer_limits){
        .short_bytes = 32 << 10,
        .class_edges = {1 << 14, 1 << 17, GRAMMAR_MAX_EDGES},
        .class_bytes = 64 << 20,
        .tiny_edges = 1 << 10,
    };
    tokenizer->pending = arena_new(arena, places, sizeof *tokenizer->pending);
    tokenizer->holder_tenants = arena_new(arena, places, sizeof *tokenizer->holder_tenants);
    return !arena->failed && share_table_init(&tokenizer->shares, arena, places) &&
           grammar_store_init(&tokenizer->grammars, arena, places);
}

void tokenizer_actor_free(struct tokenizer_actor *tokenizer)
{
    grammar_store_free(&tokenizer->grammars);
}

/* ---- Waiting and leaving ---- */

static struct pending *pending_of(const struct tokenizer_actor *tokenizer, troupe_id id)
{
    return &tokenizer->pending[limits_place_of(&tokenizer->config->limits, id)];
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

/* Of a lane, or of a tenant in a lane. */
static struct pending *first_of(const struct share *share)
{
    return share->first ? OWNER_OF(share->first, struct pending, entry) : NULL;
}

static uint64_t tenant_of(const struct pending *pending)
{
    return pending->request->list->owner.tenant;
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
    if (pending->stored)
        grammar_store_leave(&tokenizer->grammars, pending->stored);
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

/* ---- Room for grammars ---- */

static bool class_is_at_ceiling(const struct tokenizer_actor *tokenizer, enum grammar_class class)
{
    return tokenizer->grammars.bytes[class] >= CEILING_MULTIPLE * tokenizer->limits.class_bytes;
}

/* Any tenant has room in a class that is not full. In a full class, only those have room that hold
 * less than an equal part of it. */
static bool tenant_has_room(const struct tokenizer_actor *tokenizer, enum grammar_class class,
                            uint64_t tenant)
{
    const struct grammar_store *store = &tokenizer->grammars;
    size_t class_bytes = tokenizer->limits.class_bytes;
    return store->bytes[class] < class_bytes ||
           (!class_is_at_ceiling(tokenizer, class) &&
            grammar_store_tenant_bytes(store, class, tenant) * store->tenants[class] < class_bytes);
}

/* The limit on a compile by the tokenizer itself. Where there is no room it is lower, but ordinary
 * schemas still fit, so that they do not wait for others of their tenant. */
static uint32_t short_compile_edges(const struct tokenizer_actor *tokenizer, uint64_t tenant)
{
    const struct tokenizer_limits *limits = &tokenizer->limits;
    uint32_t edges = limits->class_edges[GRAMMAR_SMALL];
    if (tenant_has_room(tokenizer, GRAMMAR_SMALL, tenant))
        return edges;
    if (tokenizer->grammars.bytes[GRAMMAR_SMALL] < SPARE_MULTIPLE * limits->class_bytes)
        return MAX(edges / SPARE_EDGES_DIVISOR, limits->tiny_edges);
    return limits->tiny_edges;
}

/* ---- Grammars ---- */

/* With the grammar or the error that its entry has. */
static void grammar_admit(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    struct request *request = pending->request;
    if (pending->stored->error) {
        request->error = *pending->stored->error;
        admit_send(tokenizer, pending, &request->error);
        return;
    }
    request->grammar = pending->stored;
    tokenizer->holder_tenants[pending - tokenizer->pending] = tenant_of(pending);
    grammar_store_hold(&tokenizer->grammars, pending->stored, tenant_of(pending));
    admit_send(tokenizer, pending, pending->refusal);
}

/* The lane to wait in, or LANES if there is no need. A request with no room waits its turn even for
 * a stored grammar, or the grammars of that class might never be released. */
static enum lane grammar_lane(const struct tokenizer_actor *tokenizer,
                              const struct pending *pending)
{
    const struct stored_grammar *stored = pending->stored;
    if (stored->error)
        return LANES;
    if (!stored->grammar)
        return stored->too_few_edges < tokenizer->limits.class_edges[GRAMMAR_MEDIUM]
                   ? LANE_MEDIUM_GRAMMAR
                   : LANE_LARGE_GRAMMAR;
    bool has_room = stored->class == GRAMMAR_SMALL ||
                    tenant_has_room(tokenizer, stored->class, tenant_of(pending));
    return has_room ? LANES : lane_of(stored->class);
}

static void grammar_route(struct tokenizer_actor *tokenizer, struct pending *pending,
                          enum lane lane)
{
    if (lane == LANES)
        grammar_admit(tokenizer, pending);
    else
        lane_enter(tokenizer, pending, lane);
}

static void compile_settle(struct tokenizer_actor *tokenizer, struct pending *pending,
                           const struct tokenizer_task *task)
{
    struct stored_grammar *stored = pending->stored;
    const struct error *error = &pending->request->error;
    if (task->grammar) {
        grammar_store_put(&tokenizer->grammars, stored, task->class, task->grammar, task->arena);
        grammar_admit(tokenizer, pending);
        return;
    }
    bool is_out_of_memory = error->status == TROUPE_NO_MEMORY;
    bool may_retry = task->is_too_large && task->class != GRAMMAR_LARGE && !is_out_of_memory;
    if (may_retry)
        stored->too_few_edges = MAX(stored->too_few_edges, task->max_edges);
    else if (!is_out_of_memory)
        stored_grammar_fail(stored, error);
    if (pending->refusal || !may_retry)
        admit_send(tokenizer, pending, pending->refusal ? pending->refusal : error);
    else
        grammar_route(tokenizer, pending, grammar_lane(tokenizer, pending));
}

static void grammar_begin(struct tokenizer_actor *tokenizer, struct pending *pending)
{
    struct stored_grammar *stored = grammar_store_join(&tokenizer->grammars, pending->request);
    pending->stored = stored;
    struct tokenizer_task task = {pending->request, GRAMMAR_SMALL,
                                  .max_edges = short_compile_edges(tokenizer, tenant_of(pending))};
    if (stored->grammar || stored->error || stored->too_few_edges >= task.max_edges ||
        pending->request->list->form_bytes > tokenizer->limits.short_bytes) {
        grammar_route(tokenizer, pending, grammar_lane(tokenizer, pending));
        return;
    }
    tokenizer_task_run(tokenizer->config, &task);
    compile_settle(tokenizer, pending, &task);
}

/* Moves on one tenant's first request, if a compile for another request has settled its grammar or
 * shown it to be larger. False if there is no such request. */
static bool lane_advance(struct tokenizer_actor *tokenizer, enum lane lane)
{
    const struct share *root = &tokenizer->lanes[lane];
    for (struct heap_node *node = root->waiting.first; node;
         node = heap_next(&root->waiting, node)) {
        struct pending *pending = first_of(OWNER_OF(node, struct share, node));
        enum lane next = grammar_lane(tokenizer, pending);
        bool has_turn =
            pending == first_of(root) || !class_is_at_ceiling(tokenizer, class_of(lane));
        if (next == lane && pending->stored->grammar && has_turn)
            next = LANES;
        if (next != lane) {
            lane_leave(tokenizer, pending);
            grammar_route(tokenizer, pending, next);
            return true;
        }
    }
    return false;
}

/* ---- Tasks ---- */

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
    struct pending *pending = first_of(&tokenizer->lanes[LANE_SHORT]);
    if (!pending)
        return false;
    turn_take(tokenizer, pending, now_ns);
    struct render_limit limit = {.text_bytes = SHORT_RENDER_GROWTH * tokenizer->limits.short_bytes};
    struct tokenizer_task task = {pending->request, .limit = &limit};
    tokenizer_task_run(tokenizer->config, &task);
    if (task.is_too_large)
        lane_enter(tokenizer, pending, LANE_LONG_INPUT);
    else
        prompt_settle(tokenizer, pending, &task);
    return true;
}

/* The request that is due first. A tenant with no room for its grammar is passed over. */
static struct pending *long_task_choose(const struct tokenizer_actor *tokenizer)
{
    const struct share *chosen = share_first_child(&tokenizer->lanes[LANE_LONG_INPUT]);
    for (enum lane lane = LANE_MEDIUM_GRAMMAR; lane < LANES; lane++) {
        const struct heap *tenants = &tokenizer->lanes[lane].waiting;
        for (struct heap_node *node = tenants->first; node; node = heap_next(tenants, node)) {
            const struct share *tenant = OWNER_OF(node, struct share, node);
            if ((!chosen || heap_key_less(node->key, chosen->node.key)) &&
                tenant_has_room(tokenizer, class_of(lane), tenant->id))
                chosen = tenant;
        }
    }
    return chosen ? first_of(chosen) : NULL;
}

static void long_task_send(struct tokenizer_actor *tokenizer, uint64_t now_ns)
{
    while (lane_advance(tokenizer, LANE_MEDIUM_GRAMMAR) ||
           lane_advance(tokenizer, LANE_LARGE_GRAMMAR))
        continue;
    struct tokenizer_task *task = &tokenizer->worker_task;
    struct pending *pending = task->request ? NULL : long_task_choose(tokenizer);
    if (!pending)
        return;
    turn_take(tokenizer, pending, now_ns);
    *task = (struct tokenizer_task){pending->request, .class = class_of(pending->lane)};
    if (pending->lane != LANE_LONG_INPUT)
        task->max_edges = tokenizer->limits.class_edges[task->class];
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

static void release_handle(struct tokenizer_actor *tokenizer, struct message message)
{
    uint32_t place = limits_place_of(&tokenizer->config->limits, message.id);
    grammar_store_release(&tokenizer->grammars, message.grammar, tokenizer->holder_tenants[place]);
}

static void worker_handle(struct tokenizer_actor *tokenizer, struct message message)
{
    struct tokenizer_task task = *message.task;
    tokenizer->worker_task.request = NULL;
    struct pending *pending = pending_of(tokenizer, message.id);
    (task.max_edges ? compile_settle : prompt_settle)(tokenizer, pending, &task);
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
        release_handle(tokenizer, message);
    uint64_t deadline_ns = deadlines_enforce(tokenizer, now_ns);
    if (edge_receive(tokenizer->from_worker, &message))
        worker_handle(tokenizer, message);
    long_task_send(tokenizer, now_ns);
    return short_task_run(tokenizer, now_ns) ? ACTOR_AGAIN : deadline_ns;
}
