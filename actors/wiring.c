/* Builds the system that protocol.h describes, and derives the bound of every channel. */
#include "actors/wiring.h"

#include <stdio.h>
#include <string.h>

struct name {
    char text[24];
};

static const char *const role_names[] = {
    [ROLE_TOKENIZER] = "tokenizer",
    [ROLE_SCHEDULER] = "scheduler",
    [ROLE_KV_MANAGER] = "KV manager",
    [ROLE_COORDINATOR] = "coordinator",
    [ROLE_DETOKENIZER] = "detokenizer",
    [ROLE_GRAMMAR] = "grammar actor",
    [ROLE_TOKENIZE_WORKER] = "tokenize worker",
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

bool wiring_init(struct wiring *wiring, struct arena *arena, const struct actor_config *config,
                 enum thread_layout thread_layout)
{
    uint32_t ranks = limits_all_ranks(&config->limits);
    uint32_t replicas = config->limits.replicas;
    wiring->config = config;
    wiring->replica_channels = arena_new(arena, replicas, sizeof *wiring->replica_channels);
    wiring->tracks = arena_new(arena, ROLE_EXECUTOR + ranks, sizeof *wiring->tracks);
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

/* ---- Channels ---- */

struct channel_spec {
    int from;
    int to;
    uint32_t bound;
};

static struct channel *channel_add(struct wiring *wiring, struct arena *arena,
                                   struct channel_spec spec)
{
    struct channel *channel = &wiring->channels[wiring->channel_count++];
    uint64_t first_trace_id = (uint64_t)wiring->channel_count << 40;
    *channel = (struct channel){
        .doorbell = &wiring_thread(wiring, spec.to)->doorbell,
        .bound = spec.bound,
        .from_host = spec.from == ROLE_HOST,
        .sender = {spec.from == ROLE_HOST ? NULL : wiring->tracks[spec.from], first_trace_id},
        .receiver = {wiring->tracks[spec.to], first_trace_id},
    };
    snprintf(channel->name, sizeof channel->name, "%s to %s", role_name(spec.from).text,
             role_name(spec.to).text);
    message_ring_init(&channel->ring, arena, spec.bound);
    return channel;
}

static void shared_channels_add(struct wiring *wiring, struct arena *arena)
{
    const struct limits *limits = &wiring->config->limits;
    uint32_t requests = limits->max_queue;
    uint32_t steps = limits->replicas * LIMITS_STEP_BUFFERS;
    uint32_t slots = limits->replicas * limits->device.max_batch;
    const struct channel_spec specs[SHARED_CHANNELS] = {
        /* For each request: SUBMIT, CANCEL, and a late CANCEL of the last one with its index. */
        [HOST_TO_TOKENIZER] = {ROLE_HOST, ROLE_TOKENIZER, 3 * requests},
        /* For each request: one GRAMMAR_RELEASE, one TOKENIZED, and one READ at a time. */
        [SCHEDULER_TO_TOKENIZER] = {ROLE_SCHEDULER, ROLE_TOKENIZER, requests},
        [TOKENIZER_TO_SCHEDULER] = {ROLE_TOKENIZER, ROLE_SCHEDULER, requests},
        [HOST_TO_DETOKENIZER] = {ROLE_HOST, ROLE_DETOKENIZER, requests},
        /* For each request: CANCEL, and a late CANCEL of the last one with its index. */
        [HOST_TO_SCHEDULER] = {ROLE_HOST, ROLE_SCHEDULER, 2 * requests},
        /* START and FINISH for each request, and TOKENS for each step. */
        [SCHEDULER_TO_DETOKENIZER] = {ROLE_SCHEDULER, ROLE_DETOKENIZER, 2 * requests + steps},
        /* For each step: a STOP or ABORT for each sample, and then RECYCLE. */
        [DETOKENIZER_TO_SCHEDULER] = {ROLE_DETOKENIZER, ROLE_SCHEDULER,
                                      steps * (limits->device.max_samples + 1)},
        /* One MASK or MASKED for each slot. */
        [SCHEDULER_TO_GRAMMAR] = {ROLE_SCHEDULER, ROLE_GRAMMAR, slots},
        [GRAMMAR_TO_SCHEDULER] = {ROLE_GRAMMAR, ROLE_SCHEDULER, slots},
        /* One TASK or TASK_DONE. */
        [TOKENIZER_TO_TOKENIZE_WORKER] = {ROLE_TOKENIZER, ROLE_TOKENIZE_WORKER, 1},
        [TOKENIZE_WORKER_TO_TOKENIZER] = {ROLE_TOKENIZE_WORKER, ROLE_TOKENIZER, 1},
    };
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        channel_add(wiring, arena, specs[i]);
}

enum {
    CHANNELS_PER_REPLICA = 4,
    CHANNELS_PER_RANK = 2,
};

static struct replica_channels replica_channels_add(struct wiring *wiring, struct arena *arena,
                                                    uint32_t replica)
{
    const struct channel_spec specs[CHANNELS_PER_REPLICA] = {
        /* The scheduler waits for the reply to each message before it sends the next. That holds
           for RECOMPUTE and SWAP_IN too, so sequences resume one at a time. */
        {ROLE_SCHEDULER, ROLE_KV_MANAGER, 1},
        {ROLE_KV_MANAGER, ROLE_SCHEDULER, 1},
        /* A STEP for each step in flight, then GROUP_LOST_ACK and ENGINE_FAILED. */
        {ROLE_SCHEDULER, ROLE_COORDINATOR, DEVICE_STEPS_IN_FLIGHT + 2},
        /* A STEP_DONE for each step in flight, then GROUP_LOST and GROUP_GIVEN_UP. With no step in
         * flight: GROUP_GIVEN_UP, GROUP_READY and GROUP_LOST. */
        {ROLE_COORDINATOR, ROLE_SCHEDULER, DEVICE_STEPS_IN_FLIGHT + 2},
    };
    struct channel *added = &wiring->channels[wiring->channel_count];
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        struct channel *channel = channel_add(wiring, arena, specs[i]);
        size_t size = strlen(channel->name);
        if (wiring->replica_count > 1)
            snprintf(channel->name + size, sizeof channel->name - size, ", replica %u", replica);
    }
    return (struct replica_channels){
        .to_kv_manager = &added[0],
        .from_kv_manager = &added[1],
        .to_coordinator = &added[2],
        .from_coordinator = &added[3],
        .to_detokenizer = &wiring->channels[SCHEDULER_TO_DETOKENIZER],
        .to_grammar_actor = &wiring->channels[SCHEDULER_TO_GRAMMAR],
    };
}

static struct coordinator_channels rank_channels_add(struct wiring *wiring, struct arena *arena,
                                                     uint32_t replica)
{
    int ranks = (int)wiring->config->limits.ranks;
    int first = ROLE_EXECUTOR + (int)replica * ranks;
    struct channel *added = &wiring->channels[wiring->channel_count];
    for (int role = first; role < first + ranks; role++)
        channel_add(wiring, arena,
                    (struct channel_spec){ROLE_COORDINATOR, role, EXECUTOR_MAX_MESSAGES});
    for (int role = first; role < first + ranks; role++)
        channel_add(wiring, arena,
                    (struct channel_spec){role, ROLE_COORDINATOR, EXECUTOR_MAX_MESSAGES});
    return (struct coordinator_channels){
        .from_scheduler = wiring->replica_channels[replica].to_coordinator,
        .to_scheduler = wiring->replica_channels[replica].from_coordinator,
        .to_ranks = added,
        .from_ranks = added + ranks,
    };
}

/* ---- Actors ---- */

static uint64_t kv_managers_run_once(void *actor, uint64_t now_ns)
{
    struct wiring *wiring = actor;
    for (uint32_t i = 0; i < wiring->replica_count; i++)
        kv_manager_run_once(&wiring->kv_managers[i], now_ns);
    return ACTOR_IDLE;
}

static uint64_t coordinators_run_once(void *actor, uint64_t now_ns)
{
    struct wiring *wiring = actor;
    uint64_t soonest_ns = ACTOR_IDLE;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        uint64_t due_ns = coordinator_run_once(&wiring->coordinators[i], now_ns);
        soonest_ns = MIN(soonest_ns, due_ns);
    }
    return soonest_ns;
}

static void actors_assign_threads(struct wiring *wiring)
{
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
}

/* Each gets its device once that is open. */
static void executors_add(struct wiring *wiring, struct trace *trace)
{
    const struct limits *limits = &wiring->config->limits;
    for (uint32_t rank = 0; rank < limits_all_ranks(limits); rank++) {
        const struct coordinator *coordinator = &wiring->coordinators[rank / limits->ranks];
        uint32_t tp_rank = rank % limits->ranks;
        struct name name;
        snprintf(name.text, sizeof name.text, "device %u", rank);
        struct executor_config config = {
            .from_coordinator = &coordinator->channels.to_ranks[tp_rank],
            .to_coordinator = &coordinator->channels.from_ranks[tp_rank],
            .device_track = trace_track_new(trace, name.text),
            .first_result = (size_t)tp_rank * limits->device.max_samples,
        };
        executor_init(&wiring->executors[rank], config, NULL);
        actor_thread_add(wiring_thread(wiring, ROLE_EXECUTOR + (int)rank),
                         (struct actor){executor_run_once, &wiring->executors[rank]});
    }
}

bool wiring_connect(struct wiring *wiring, struct arena *arena, struct trace *trace)
{
    uint32_t count = SHARED_CHANNELS + CHANNELS_PER_REPLICA * wiring->replica_count +
                     CHANNELS_PER_RANK * limits_all_ranks(&wiring->config->limits);
    wiring->channels = arena_new(arena, count, sizeof *wiring->channels);
    if (arena->failed)
        return false;
    for (int role = 0; role < (int)wiring->role_count; role++)
        wiring->tracks[role] = trace_track_new(trace, role_name(role).text);
    shared_channels_add(wiring, arena);
    bool is_local = wiring->thread_layout != THREAD_LAYOUT_REMOTE;
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        wiring->replica_channels[i] = replica_channels_add(wiring, arena, i);
        if (!coordinator_init(&wiring->coordinators[i], wiring->config, i,
                              rank_channels_add(wiring, arena, i), is_local, arena))
            return false;
    }
    actors_assign_threads(wiring);
    if (is_local)
        executors_add(wiring, trace);
    return !arena->failed;
}

static bool kv_managers_init(struct wiring *wiring, struct arena *arena)
{
    for (uint32_t i = 0; i < wiring->replica_count; i++) {
        struct kv_manager_channels channels = {
            .from_scheduler = wiring->replica_channels[i].to_kv_manager,
            .to_scheduler = wiring->replica_channels[i].from_kv_manager,
        };
        if (!kv_manager_init(&wiring->kv_managers[i], wiring->config, channels,
                             wiring->tracks[ROLE_KV_MANAGER], arena))
            return false;
    }
    return true;
}

bool wiring_allocate(struct wiring *wiring, struct arena *arena)
{
    const struct actor_config *config = wiring->config;
    struct channel *all = wiring->channels;
    struct tokenizer_channels tokenizer = {
        .from_host = &all[HOST_TO_TOKENIZER],
        .from_scheduler = &all[SCHEDULER_TO_TOKENIZER],
        .from_tokenize_worker = &all[TOKENIZE_WORKER_TO_TOKENIZER],
        .to_scheduler = &all[TOKENIZER_TO_SCHEDULER],
        .to_tokenize_worker = &all[TOKENIZER_TO_TOKENIZE_WORKER],
    };
    struct scheduler_channels scheduler = {
        .from_host = &all[HOST_TO_SCHEDULER],
        .from_tokenizer = &all[TOKENIZER_TO_SCHEDULER],
        .from_detokenizer = &all[DETOKENIZER_TO_SCHEDULER],
        .from_grammar_actor = &all[GRAMMAR_TO_SCHEDULER],
        .to_tokenizer = &all[SCHEDULER_TO_TOKENIZER],
        .to_detokenizer = &all[SCHEDULER_TO_DETOKENIZER],
    };
    struct detokenizer_channels detokenizer = {
        .from_scheduler = &all[SCHEDULER_TO_DETOKENIZER],
        .from_host = &all[HOST_TO_DETOKENIZER],
        .to_scheduler = &all[DETOKENIZER_TO_SCHEDULER],
    };
    struct grammar_actor_channels grammar = {&all[SCHEDULER_TO_GRAMMAR],
                                             &all[GRAMMAR_TO_SCHEDULER]};
    grammar_actor_init(&wiring->grammar_actor, config, grammar);
    wiring->tokenize_worker = (struct tokenize_worker){config, tokenizer.to_tokenize_worker,
                                                       tokenizer.from_tokenize_worker};
    return kv_managers_init(wiring, arena) &&
           tokenizer_actor_init(&wiring->tokenizer, config, tokenizer, arena) &&
           scheduler_init(&wiring->scheduler, config, scheduler, wiring->replica_channels, arena) &&
           detokenizer_init(&wiring->detokenizer, config, detokenizer, arena);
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
