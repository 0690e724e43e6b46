/* Builds the system that protocol.h describes, and says why no ring can fill. */
#include "actors/wiring.h"

#include <stdio.h>

struct builder {
    struct wiring *wiring;
    struct arena *arena;
    struct trace_track **tracks; /* by role */
};

struct name {
    char text[24];
};

static const char *const role_names[] = {
    [ROLE_TOKENIZER] = "tokenizer",     [ROLE_SCHEDULER] = "scheduler",
    [ROLE_KV_MANAGER] = "KV manager",   [ROLE_COORDINATOR] = "coordinator",
    [ROLE_DETOKENIZER] = "detokenizer", [ROLE_EXECUTOR] = "executor",
};

static struct name role_name(int role)
{
    struct name name;
    if (role >= ROLE_EXECUTOR)
        snprintf(name.text, sizeof name.text, "executor %d", role - ROLE_EXECUTOR);
    else
        snprintf(name.text, sizeof name.text, "%s", role == ROLE_HOST ? "host" : role_names[role]);
    return name;
}

bool wiring_init(struct wiring *wiring, struct arena *arena, uint32_t ranks, enum casting casting)
{
    wiring->executors = arena_new(arena, ranks, sizeof *wiring->executors);
    wiring->stages = arena_new(arena, ROLE_EXECUTOR + ranks, sizeof *wiring->stages);
    if (arena->failed)
        return false;
    wiring->role_count = ROLE_EXECUTOR + ranks;
    wiring->casting = casting;
    for (uint32_t role = 0; role < wiring->role_count; role++)
        wiring->stages[role].name = role_names[MIN(role, ROLE_EXECUTOR)];
    return true;
}

struct stage *wiring_stage(const struct wiring *wiring, int role)
{
    if (wiring->casting != CASTING_APART && role == ROLE_KV_MANAGER)
        role = ROLE_SCHEDULER;
    if (wiring->casting == CASTING_LOCAL && role == ROLE_COORDINATOR)
        role = ROLE_SCHEDULER;
    if (wiring->casting == CASTING_LINKED && role >= ROLE_EXECUTOR)
        role = ROLE_COORDINATOR;
    return &wiring->stages[role];
}

static struct edge *edge_add(struct builder *builder, int from, int to, uint32_t bound)
{
    struct wiring *wiring = builder->wiring;
    struct edge *edge = &wiring->edges[wiring->edge_count++];
    uint64_t first_arrow = (uint64_t)wiring->edge_count << 40;
    *edge = (struct edge){
        .doorbell = &wiring_stage(wiring, to)->doorbell,
        .bound = bound,
        .from_host = from == ROLE_HOST,
        .sender = {from == ROLE_HOST ? NULL : builder->tracks[from], first_arrow},
        .receiver = {builder->tracks[to], first_arrow},
    };
    snprintf(edge->name, sizeof edge->name, "%s to %s", role_name(from).text, role_name(to).text);
    message_ring_init(&edge->ring, builder->arena, bound);
    return edge;
}

enum {
    EDGES_BESIDE_RANKS = 10,
};

static void edges_add(struct builder *b, const struct limits *limits)
{
    struct wiring *w = b->wiring;
    uint32_t requests = limits->max_queue;

    /* One SUBMIT, ADMIT and READ at a time for each request in flight. */
    w->tokenizer.from_host = edge_add(b, ROLE_HOST, ROLE_TOKENIZER, requests);
    w->tokenizer.to_scheduler = edge_add(b, ROLE_TOKENIZER, ROLE_SCHEDULER, requests);
    w->detokenizer.from_host = edge_add(b, ROLE_HOST, ROLE_DETOKENIZER, requests);
    /* Its CANCEL, and a late one for the request that had its place before it. */
    w->scheduler.from_host = edge_add(b, ROLE_HOST, ROLE_SCHEDULER, 2 * requests);
    /* Its START and FINISH, and TOKENS for each step. */
    w->scheduler.to_detokenizer =
        edge_add(b, ROLE_SCHEDULER, ROLE_DETOKENIZER, 2 * requests + LIMITS_STEPS);
    /* For each step: a STOP or ABORT for each sample, then the RECYCLE that lets it be used again.
     */
    w->detokenizer.to_scheduler = edge_add(b, ROLE_DETOKENIZER, ROLE_SCHEDULER,
                                           LIMITS_STEPS * (limits->step.max_samples + 1));
    /* One question, and then its answer. */
    w->scheduler.to_kv_manager = edge_add(b, ROLE_SCHEDULER, ROLE_KV_MANAGER, 1);
    w->kv_manager.to_scheduler = edge_add(b, ROLE_KV_MANAGER, ROLE_SCHEDULER, 1);
    /* One message for each step in flight, then FORGOTTEN; or GROUP_LOST and GROUP_FAILED. */
    uint32_t steps = DEVICE_STEPS_IN_FLIGHT;
    w->scheduler.to_coordinator = edge_add(b, ROLE_SCHEDULER, ROLE_COORDINATOR, steps + 1);
    w->coordinator.to_scheduler = edge_add(b, ROLE_COORDINATOR, ROLE_SCHEDULER, steps + 2);
    w->coordinator.to_ranks = &w->edges[w->edge_count];
    for (int rank = 0; rank < (int)limits->ranks; rank++)
        w->executors[rank].from_coordinator =
            edge_add(b, ROLE_COORDINATOR, ROLE_EXECUTOR + rank, EXECUTOR_MAIL);
    w->coordinator.from_ranks = &w->edges[w->edge_count];
    for (int rank = 0; rank < (int)limits->ranks; rank++)
        w->executors[rank].to_coordinator =
            edge_add(b, ROLE_EXECUTOR + rank, ROLE_COORDINATOR, EXECUTOR_MAIL);

    w->scheduler.from_tokenizer = w->tokenizer.to_scheduler;
    w->scheduler.from_kv_manager = w->kv_manager.to_scheduler;
    w->scheduler.from_coordinator = w->coordinator.to_scheduler;
    w->scheduler.from_detokenizer = w->detokenizer.to_scheduler;
    w->kv_manager.from_scheduler = w->scheduler.to_kv_manager;
    w->coordinator.from_scheduler = w->scheduler.to_coordinator;
    w->detokenizer.from_scheduler = w->scheduler.to_detokenizer;
}

static void actors_place(struct wiring *wiring, const struct setting *setting, struct trace *trace)
{
    wiring->tokenizer.setting = setting;
    wiring->scheduler.setting = setting;
    wiring->kv_manager.setting = setting;
    wiring->coordinator.setting = setting;
    wiring->detokenizer.setting = setting;
    const struct actor actors[] = {
        [ROLE_TOKENIZER] = {tokenizer_actor_step, &wiring->tokenizer},
        [ROLE_SCHEDULER] = {scheduler_step, &wiring->scheduler},
        [ROLE_KV_MANAGER] = {kv_manager_step, &wiring->kv_manager},
        [ROLE_COORDINATOR] = {coordinator_step, &wiring->coordinator},
        [ROLE_DETOKENIZER] = {detokenizer_step, &wiring->detokenizer},
    };
    for (int role = 0; role < ROLE_EXECUTOR; role++)
        stage_add(wiring_stage(wiring, role), actors[role]);

    uint32_t executors = wiring->casting == CASTING_LINKED ? 0 : setting->limits.ranks;
    for (uint32_t rank = 0; rank < executors; rank++) {
        struct executor *executor = &wiring->executors[rank];
        struct name name;
        snprintf(name.text, sizeof name.text, "device %u", rank);
        executor->first_result = (size_t)rank * setting->limits.step.max_samples;
        executor->device_track = trace_track_new(trace, name.text);
        stage_add(wiring_stage(wiring, ROLE_EXECUTOR + (int)rank),
                  (struct actor){executor_step, executor});
    }
}

bool wiring_connect(struct wiring *wiring, struct arena *arena, const struct setting *setting,
                    struct trace *trace)
{
    struct builder builder = {wiring, arena, arena_new(arena, wiring->role_count, sizeof(void *))};
    wiring->edges =
        arena_new(arena, EDGES_BESIDE_RANKS + 2 * setting->limits.ranks, sizeof *wiring->edges);
    if (arena->failed)
        return false;
    for (int role = 0; role < (int)wiring->role_count; role++)
        builder.tracks[role] = trace_track_new(trace, role_name(role).text);
    wiring->kv_manager.track = builder.tracks[ROLE_KV_MANAGER];
    edges_add(&builder, &setting->limits);
    actors_place(wiring, setting, trace);
    return !arena->failed &&
           coordinator_init(&wiring->coordinator, arena, wiring->casting != CASTING_LINKED);
}

bool wiring_furnish(struct wiring *wiring, struct arena *arena)
{
    return scheduler_init(&wiring->scheduler, arena) &&
           kv_manager_init(&wiring->kv_manager, arena) &&
           detokenizer_init(&wiring->detokenizer, arena);
}

bool wiring_start(struct wiring *wiring, struct error *error)
{
    for (uint32_t role = 0; role < wiring->role_count; role++) {
        struct stage *stage = &wiring->stages[role];
        if (stage->actor_count > 0 && !stage->running && !stage_start(stage, error))
            return false;
    }
    return true;
}

void wiring_stop(struct wiring *wiring)
{
    for (uint32_t role = 0; role < wiring->role_count; role++)
        stage_stop(&wiring->stages[role]);
}

void wiring_free(struct wiring *wiring)
{
    scheduler_free(&wiring->scheduler);
}
