/* Builds the system that protocol.h describes, and says why no ring can fill. */
#include "actors/wiring.h"

#include <stdio.h>
#include <string.h>

struct builder {
    struct wiring *wiring;
    struct arena *arena;
    struct trace_track **tracks; /* by role */
};

struct name {
    char text[24];
};

static const char *const role_names[] = {
    [ROLE_TOKENIZER] = "tokenizer",
    [ROLE_SCHEDULER] = "scheduler",
    [ROLE_KV_MANAGER] = "KV manager",
    [ROLE_COORDINATOR] = "coordinator",
    [ROLE_DETOKENIZER] = "detokenizer",
    [ROLE_GRAMMAR] = "masker",
    [ROLE_TOKENIZE_WORKER] = "tokenizer worker",
    [ROLE_EXECUTOR] = "executor",
};

static struct name role_name(int role)
{
    struct name name;
    if (role < 0)
        snprintf(name.text, sizeof name.text, "host");
    else if (role >= ROLE_EXECUTOR)
        snprintf(name.text, sizeof name.text, "executor %d", role - ROLE_EXECUTOR);
    else
        snprintf(name.text, sizeof name.text, "%s", role_names[role]);
    return name;
}

bool wiring_init(struct wiring *wiring, struct arena *arena, const struct limits *limits,
                 enum thread_layout thread_layout)
{
    uint32_t ranks = limits_all_ranks(limits);
    uint32_t replicas = limits->replicas;
    wiring->scheduler.replicas = arena_new(arena, replicas, sizeof *wiring->scheduler.replicas);
    wiring->kv_managers = arena_new(arena, replicas, sizeof *wiring->kv_managers);
    wiring->coordinators = arena_new(arena, replicas, sizeof *wiring->coordinators);
    wiring->executors = arena_new(arena, ranks, sizeof *wiring->executors);
    wiring->threads = arena_new(arena, ROLE_EXECUTOR + ranks, sizeof *wiring->threads);
    if (arena->failed)
        return false;
    wiring->replica_count = replicas;
    wiring->role_count = ROLE_EXECUTOR + ranks;
    wiring->thread_layout = thread_layout;
    for (uint32_t role = 0; role < wiring->role_count; role++)
        wiring->threads[role].name = role_names[MIN(role, ROLE_EXECUTOR)];
    return true;
}

struct actor_thread *wiring_thread(const struct wiring *wiring, int role)
{
    if (wiring->thread_layout != THREAD_LAYOUT_SEPARATE && role == ROLE_KV_MANAGER)
        role = ROLE_SCHEDULER;
    if (wiring->thread_layout == THREAD_LAYOUT_LOCAL && role == ROLE_COORDINATOR)
        role = ROLE_SCHEDULER;
    if (wiring->thread_layout == THREAD_LAYOUT_REMOTE && role >= ROLE_EXECUTOR)
        role = ROLE_COORDINATOR;
    return &wiring->threads[role];
}

static struct channel *channel_add(struct builder *builder, int from, int to, uint32_t bound)
{
    struct wiring *wiring = builder->wiring;
    struct channel *channel = &wiring->channels[wiring->channel_count++];
    uint64_t first_arrow = (uint64_t)wiring->channel_count << 40;
    *channel = (struct channel){
        .doorbell = &wiring_thread(wiring, to)->doorbell,
        .bound = bound,
        .from_host = from == ROLE_HOST,
        .sender = {from == ROLE_HOST ? NULL : builder->tracks[from], first_arrow},
        .receiver = {builder->tracks[to], first_arrow},
    };
    snprintf(channel->name, sizeof channel->name, "%s to %s", role_name(from).text,
             role_name(to).text);
    message_ring_init(&channel->ring, builder->arena, bound);
    return channel;
}

enum {
    SHARED_EDGES = 11,
    EDGES_PER_REPLICA = 4,
    EDGES_PER_RANK = 2,
};

static void shared_edges_add(struct builder *b, const struct limits *limits)
{
    struct wiring *w = b->wiring;
    uint32_t requests = limits->max_queue;
    uint32_t steps = limits->replicas * LIMITS_STEPS;

    /* For each request in flight: its SUBMIT and CANCEL, and a late CANCEL for the request that had
     * its place before it. */
    w->tokenizer.from_host = channel_add(b, ROLE_HOST, ROLE_TOKENIZER, 3 * requests);
    /* One ADMIT, RELEASE and READ at a time. */
    w->scheduler.to_tokenizer = channel_add(b, ROLE_SCHEDULER, ROLE_TOKENIZER, requests);
    w->tokenizer.to_scheduler = channel_add(b, ROLE_TOKENIZER, ROLE_SCHEDULER, requests);
    w->detokenizer.from_host = channel_add(b, ROLE_HOST, ROLE_DETOKENIZER, requests);
    /* Its CANCEL, and a late one for the request that had its place before it. */
    w->scheduler.from_host = channel_add(b, ROLE_HOST, ROLE_SCHEDULER, 2 * requests);
    /* Its START and FINISH, and TOKENS for each step. */
    w->scheduler.to_detokenizer =
        channel_add(b, ROLE_SCHEDULER, ROLE_DETOKENIZER, 2 * requests + steps);
    /* For each step: a STOP or ABORT for each sample, then the RECYCLE that lets it be used again.
     */
    w->detokenizer.to_scheduler =
        channel_add(b, ROLE_DETOKENIZER, ROLE_SCHEDULER, steps * (limits->step.max_samples + 1));
    /* One mask request for each slot. */
    uint32_t slots = limits->replicas * limits->step.max_batch;
    w->grammar_actor.from_scheduler = channel_add(b, ROLE_SCHEDULER, ROLE_GRAMMAR, slots);
    w->grammar_actor.to_scheduler = channel_add(b, ROLE_GRAMMAR, ROLE_SCHEDULER, slots);
    /* One task, and then its outcome. */
    w->tokenizer.to_worker = channel_add(b, ROLE_TOKENIZER, ROLE_TOKENIZE_WORKER, 1);
    w->tokenizer.from_worker = channel_add(b, ROLE_TOKENIZE_WORKER, ROLE_TOKENIZER, 1);

    w->tokenize_worker.from_tokenizer = w->tokenizer.to_worker;
    w->tokenize_worker.to_tokenizer = w->tokenizer.from_worker;
    w->tokenizer.from_scheduler = w->scheduler.to_tokenizer;
    w->scheduler.from_grammar_actor = w->grammar_actor.to_scheduler;
    w->scheduler.from_tokenizer = w->tokenizer.to_scheduler;
    w->scheduler.from_detokenizer = w->detokenizer.to_scheduler;
    w->detokenizer.from_scheduler = w->scheduler.to_detokenizer;
}

static void replica_connect(struct builder *b, const struct actor_config *config, uint32_t number)
{
    struct wiring *w = b->wiring;
    uint32_t ranks = config->limits.ranks;
    struct replica *replica = &w->scheduler.replicas[number];
    struct kv_manager *manager = &w->kv_managers[number];
    struct coordinator *coordinator = &w->coordinators[number];
    *replica = (struct replica){config, number, .to_detokenizer = w->scheduler.to_detokenizer,
                                .to_grammar_actor = w->grammar_actor.from_scheduler};
    *manager = (struct kv_manager){config, .track = b->tracks[ROLE_KV_MANAGER]};
    *coordinator = (struct coordinator){config, number, .first_rank = number * ranks};

    /* One question, and then its answer. */
    replica->to_kv_manager = manager->from_scheduler =
        channel_add(b, ROLE_SCHEDULER, ROLE_KV_MANAGER, 1);
    manager->to_scheduler = replica->from_kv_manager =
        channel_add(b, ROLE_KV_MANAGER, ROLE_SCHEDULER, 1);
    /* One message for each step in flight, then KV_INVALIDATED and ENGINE_FAILED; or GROUP_LOST and
     * GROUP_FAILED. With no step in flight: GROUP_FAILED, GROUP_READY and GROUP_LOST. */
    uint32_t steps = DEVICE_STEPS_IN_FLIGHT;
    replica->to_coordinator = coordinator->from_scheduler =
        channel_add(b, ROLE_SCHEDULER, ROLE_COORDINATOR, steps + 2);
    coordinator->to_scheduler = replica->from_coordinator =
        channel_add(b, ROLE_COORDINATOR, ROLE_SCHEDULER, steps + 2);

    for (struct channel *channel = replica->to_kv_manager;
         w->replica_count > 1 && channel < w->channels + w->channel_count; channel++) {
        size_t size = strlen(channel->name);
        snprintf(channel->name + size, sizeof channel->name - size, ", replica %u", number);
    }

    int first = (int)coordinator->first_rank;
    coordinator->to_ranks = &w->channels[w->channel_count];
    for (int rank = first; rank < first + (int)ranks; rank++)
        w->executors[rank].from_coordinator =
            channel_add(b, ROLE_COORDINATOR, ROLE_EXECUTOR + rank, EXECUTOR_MAX_MESSAGES);
    coordinator->from_ranks = &w->channels[w->channel_count];
    for (int rank = first; rank < first + (int)ranks; rank++)
        w->executors[rank].to_coordinator =
            channel_add(b, ROLE_EXECUTOR + rank, ROLE_COORDINATOR, EXECUTOR_MAX_MESSAGES);
}

static uint64_t kv_managers_run_once(void *state, uint64_t now_ns)
{
    struct wiring *wiring = state;
    for (uint32_t i = 0; i < wiring->replica_count; i++)
        kv_manager_run_once(&wiring->kv_managers[i], now_ns);
    return ACTOR_IDLE;
}

static uint64_t coordinators_run_once(void *state, uint64_t now_ns)
{
    struct wiring *wiring = state;
    uint64_t soonest_ns = ACTOR_IDLE;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        uint64_t due_ns = coordinator_run_once(&wiring->coordinators[i], now_ns);
        soonest_ns = MIN(soonest_ns, due_ns);
    }
    return soonest_ns;
}

static void actors_place(struct wiring *wiring, const struct actor_config *config,
                         struct trace *trace)
{
    wiring->tokenizer.config = config;
    wiring->tokenize_worker.config = config;
    wiring->scheduler.config = config;
    wiring->detokenizer.config = config;
    wiring->grammar_actor.config = config;
    const struct actor actors[] = {
        [ROLE_TOKENIZER] = {tokenizer_actor_run_once, &wiring->tokenizer},
        [ROLE_SCHEDULER] = {scheduler_run_once, &wiring->scheduler},
        [ROLE_KV_MANAGER] = {kv_managers_run_once, wiring},
        [ROLE_COORDINATOR] = {coordinators_run_once, wiring},
        [ROLE_DETOKENIZER] = {detokenizer_run_once, &wiring->detokenizer},
        [ROLE_GRAMMAR] = {grammar_actor_run_once, &wiring->grammar_actor},
        [ROLE_TOKENIZE_WORKER] = {tokenize_worker_run_once, &wiring->tokenize_worker},
    };
    for (int role = 0; role < ROLE_EXECUTOR; role++)
        actor_thread_add(wiring_thread(wiring, role), actors[role]);

    const struct limits *limits = &config->limits;
    uint32_t executors =
        wiring->thread_layout == THREAD_LAYOUT_REMOTE ? 0 : limits_all_ranks(limits);
    for (uint32_t rank = 0; rank < executors; rank++) {
        struct executor *executor = &wiring->executors[rank];
        struct name name;
        snprintf(name.text, sizeof name.text, "device %u", rank);
        executor->first_result = (size_t)(rank % limits->ranks) * limits->step.max_samples;
        executor->device_track = trace_track_new(trace, name.text);
        actor_thread_add(wiring_thread(wiring, ROLE_EXECUTOR + (int)rank),
                         (struct actor){executor_run_once, executor});
    }
}

bool wiring_connect(struct wiring *wiring, struct arena *arena, const struct actor_config *config,
                    struct trace *trace)
{
    struct builder builder = {wiring, arena, arena_new(arena, wiring->role_count, sizeof(void *))};
    uint32_t channels = SHARED_EDGES + EDGES_PER_REPLICA * wiring->replica_count +
                        EDGES_PER_RANK * limits_all_ranks(&config->limits);
    wiring->channels = arena_new(arena, channels, sizeof *wiring->channels);
    if (arena->failed)
        return false;
    for (int role = 0; role < (int)wiring->role_count; role++)
        builder.tracks[role] = trace_track_new(trace, role_name(role).text);
    shared_edges_add(&builder, &config->limits);
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        replica_connect(&builder, config, i);
        coordinator_init(&wiring->coordinators[i], arena,
                         wiring->thread_layout != THREAD_LAYOUT_REMOTE);
    }
    actors_place(wiring, config, trace);
    return !arena->failed;
}

bool wiring_allocate(struct wiring *wiring, struct arena *arena)
{
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        if (!kv_manager_init(&wiring->kv_managers[i], arena))
            return false;
    }
    grammar_actor_init(&wiring->grammar_actor);
    return tokenizer_actor_init(&wiring->tokenizer, arena) &&
           scheduler_init(&wiring->scheduler, arena) &&
           detokenizer_init(&wiring->detokenizer, arena);
}

bool wiring_start(struct wiring *wiring, struct error *error)
{
    for (uint32_t role = 0; role < wiring->role_count; role++) {
        struct actor_thread *thread = &wiring->threads[role];
        if (thread->actor_count > 0 && !thread->running && !actor_thread_start(thread, error))
            return false;
    }
    return true;
}

void wiring_stop(struct wiring *wiring)
{
    for (uint32_t role = 0; role < wiring->role_count; role++)
        actor_thread_stop(&wiring->threads[role]);
}

void wiring_free(struct wiring *wiring)
{
    scheduler_free(&wiring->scheduler);
    tokenizer_actor_free(&wiring->tokenizer);
    mask_cache_free(&wiring->grammar_actor.cache);
}
