/* A rank in this process is prepared on this thread. For ranks in other processes, the coordinators
 * start early, and this thread reads each one's first message in the scheduler's place. */
#include "engine/startup.h"

#include <string.h>

#include "actors/remote/leader/rank_proxy.h"
#include "engine/options.h"
#include "model/shard.h"
#include "text/codec.h"

#define PROGRESS_NS (100 * NS_PER_MS)

static struct rank_config rank_config_of(const troupe_engine *engine, const troupe_options *options)
{
    const struct limits *limits = &engine->config.limits;
    const struct codec *codec = engine->tokenizer.codec;
    struct rank_config rank_config =
        options_rank_config(options, model_config(engine->model), &limits->device, limits->ranks);
    rank_config.transport = engine->config.transports.first;
    if (codec)
        rank_config.drawable_tokens = MIN(rank_config.drawable_tokens, codec_token_count(codec));
    return rank_config;
}

static bool pool_accept(struct limits *limits, struct pool_size pool, const troupe_options *options,
                        struct error *error)
{
    limits->kv_blocks = pool.kv_blocks;
    limits->swap_blocks = pool.swap_blocks;
    return options_fit_context(limits, options, error);
}

static const struct rank_report *single_rank_startup(troupe_engine *engine,
                                                     const troupe_options *options,
                                                     const char *device, struct error *error)
{
    struct rank *rank = &engine->rank;
    *rank = (struct rank){.setup = {
                              .config = rank_config_of(engine, options),
                              .device_name = device,
                              .model = engine->model,
                              .allocator = &engine->allocator,
                              .log = engine->config.log,
                              .progress = {options->progress, options->callback_context},
                              .doorbell = &wiring_thread(&engine->wiring, ROLE_EXECUTOR)->doorbell,
                          }};
    for (enum phase phase = 0; phase < PHASES; phase++) {
        if (!rank_prepare(rank, phase, rank->report.pool, error) ||
            (phase == PHASE_LOAD &&
             !pool_accept(&engine->config.limits, rank->report.pool, options, error)))
            return NULL;
    }
    engine->wiring.executors[0].device = rank->device;
    return &rank->report;
}

static bool rank_proxy_start(troupe_engine *engine, const troupe_options *options,
                             const struct placement *placement, struct error *error)
{
    const char *devices[ENGINE_MAX_RANKS];
    uint32_t ranks_per_device[ENGINE_MAX_RANKS];
    for (uint32_t i = 0; i < placement->device_count; i++) {
        devices[i] = placement->devices[i];
        ranks_per_device[i] = placement_ranks_per_device(placement, i);
    }
    struct rank_config rank_config = rank_config_of(engine, options);
    uint32_t all_ranks = placement_all_ranks(placement);
    struct rank_proxy_config config = {
        .model = engine->model,
        .folder = options->model,
        .devices = devices,
        .ranks_per_device = ranks_per_device,
        .device_count = placement->device_count,
        .listen = options->listen,
        .key = cluster_key_make(options->cluster_key),
        .welcome = {.rank_config = rank_config,
                    .all_ranks = all_ranks,
                    .silence_ns = options_silence_ns(options),
                    .recovery_ns = engine->config.timeouts.recovery_ns},
        .child_threads = options_thread_share(options, placement->device_count),
        .random_weights = options->random_weights,
    };
    if (!identity_make(&config.welcome.identity, engine->model, dtype_name(rank_config.dtype),
                       error))
        return false;
    engine->rank_proxy = rank_proxy_open(&config, &engine->wiring, &engine->arena, error);
    if (engine->rank_proxy && options->listen)
        log_write(&engine->config.log, TROUPE_LOG_INFO, "waiting on %s for %u of %u ranks",
                  options->listen, all_ranks - placement->device_count, all_ranks);
    return engine->rank_proxy &&
           actor_thread_start(wiring_thread(&engine->wiring, ROLE_COORDINATOR), error);
}

static bool ranks_progress_report(const troupe_engine *engine, const troupe_options *options)
{
    uint64_t total = engine->stats.total_load_bytes;
    uint64_t done = engine->stats.loaded_bytes;
    return !options->progress ||
           options->progress(options->callback_context, total ? "loading" : "joining",
                             MIN(done, total), total);
}

struct opening {
    const troupe_engine *engine;
    const troupe_options *options;
};

/* Reports the ranks' progress in loading, and not this thread's in hashing. */
static bool digest_progress_report(void *context, const char *phase, uint64_t done, uint64_t total)
{
    (void)phase, (void)done, (void)total;
    const struct opening *opening = context;
    return ranks_progress_report(opening->engine, opening->options);
}

/* A worker loads its own copy of the model. So while the ranks load, this hashes the shards that no
 * child loads, to compare with the workers'. */
static bool worker_shards_digest(const troupe_engine *engine, const troupe_options *options,
                                 const struct placement *placement, uint64_t *digests,
                                 struct error *error)
{
    struct progress progress = {digest_progress_report, &(struct opening){engine, options}};
    for (uint32_t rank = placement->device_count; rank < placement->ranks; rank++) {
        if (!model_digest_shard(engine->model, rank, placement->ranks, progress, &digests[rank],
                                error))
            return false;
    }
    return true;
}

/* What the coordinators have said in GROUP_READY. */
struct ready_groups {
    struct rank_report reports[ENGINE_MAX_RANKS]; /* by replica; with no pool until it is ready */
    uint64_t weights_digests[ENGINE_MAX_RANKS];   /* by rank, across all replicas */
};

/* Once every replica is ready. */
static bool worker_weights_check(const struct placement *placement,
                                 const struct ready_groups *groups, const uint64_t *digests,
                                 struct error *error)
{
    for (uint32_t rank = placement->device_count; rank < placement_all_ranks(placement); rank++) {
        uint32_t shard = rank % placement->ranks;
        uint64_t own =
            shard < placement->device_count ? groups->weights_digests[shard] : digests[shard];
        if (groups->weights_digests[rank] != own)
            return error_set(
                error, TROUPE_UNSUPPORTED,
                "rank %u: the worker's model has the leader's shape, but other weights. "
                "Give every rank the same model",
                rank);
    }
    return true;
}

/* Waits for a message from a replica that has no report yet. GROUP_READY gives it one. */
static bool coordinator_await(troupe_engine *engine, const troupe_options *options,
                              struct ready_groups *groups, struct message *message,
                              struct error *error)
{
    struct wiring *wiring = &engine->wiring;
    uint32_t ranks = engine->config.limits.ranks;
    struct doorbell *doorbell = &wiring_thread(wiring, ROLE_SCHEDULER)->doorbell;
    for (;;) {
        uint32_t seen = doorbell_count(doorbell);
        for (uint32_t i = 0; i < wiring->replica_count; i++) {
            if (groups->reports[i].pool.kv_blocks ||
                !channel_receive(wiring->replica_channels[i].from_coordinator, message))
                continue;
            if (message->kind == MESSAGE_GROUP_READY) {
                groups->reports[i] = *message->group_ready.report;
                memcpy(groups->weights_digests + (size_t)i * ranks,
                       message->group_ready.weights_digests,
                       ranks * sizeof *groups->weights_digests);
            }
            return true;
        }
        if (!ranks_progress_report(engine, options))
            return error_set(error, TROUPE_CANCELLED, "loading was cancelled");
        doorbell_wait(doorbell, seen, clock_now_ns() + PROGRESS_NS);
    }
}

/* A worker that never joined may have tried, and been refused. */
static void failure_explain(troupe_engine *engine, const troupe_options *options,
                            const struct error *cause, struct error *error)
{
    wiring_stop(&engine->wiring);
    const struct error *refusal = &engine->rank_proxy->listener.refusal;
    if (!cause->field)
        *error = *cause;
    else if (refusal->message[0])
        error_format(error, cause->status, cause->field, "%s. Meanwhile %s", cause->message,
                     refusal->message);
    else
        error_format(
            error, cause->status, cause->field,
            "%s. On each other host, run `troupe worker MODEL --leader %s`, with a name by "
            "which it can reach this one",
            cause->message, options->listen);
}

static void fallback_announce(const struct actor_config *config, enum transport transport)
{
    if (transport == config->transports.first)
        return;
    bool uses_host_reduce = transport == TRANSPORT_HOST;
    bool is_slower = transport > TRANSPORT_NCCL_WITHOUT_CUMEM_HOST;
    log_write(&config->log, TROUPE_LOG_WARNING, "sums go %s%s. To start that way at once, %s %s",
              transport_name(transport), is_slower ? ", which is slower" : "",
              uses_host_reduce ? "give" : "set",
              uses_host_reduce ? "--collective host" : transport_settings(transport));
}

/* A sequence may move between replicas, so all must give the same bits and be able to hold it. */
static bool replicas_accept(troupe_engine *engine, const troupe_options *options,
                            const struct ready_groups *groups, struct error *error)
{
    struct limits *limits = &engine->config.limits;
    struct rank_report all = {0};
    struct rank_report *first = &engine->report;
    *first = groups->reports[0];
    for (uint32_t i = 0; i < limits->replicas; i++) {
        if (!rank_report_check(&groups->reports[i], i * limits->ranks, &groups->reports[0], 0,
                               error))
            return false;
        rank_report_add(&all, &groups->reports[i]);
        first->transport = MAX(first->transport, groups->reports[i].transport);
    }
    fallback_announce(&engine->config, first->transport);
    return pool_accept(limits, all.pool, options, error);
}

static const struct rank_report *group_startup(troupe_engine *engine, const troupe_options *options,
                                               const struct placement *placement,
                                               struct error *error)
{
    struct error shortage;
    if (!placement_check_shared_memory(placement, &(uint64_t){0}, &shortage))
        log_write(&engine->config.log, TROUPE_LOG_WARNING, "%s", shortage.message);
    uint64_t digests[ENGINE_MAX_RANKS] = {0};
    if (!shard_check(model_program(engine->model), placement->ranks, error) ||
        !placement_check_host_memory(placement, options, engine->model, error) ||
        !rank_proxy_start(engine, options, placement, error) ||
        !worker_shards_digest(engine, options, placement, digests, error))
        return NULL;
    struct ready_groups groups = {0};
    for (uint32_t i = 0; i < placement->replicas; i++) {
        struct message message;
        if (!coordinator_await(engine, options, &groups, &message, error))
            return NULL;
        if (message.kind == MESSAGE_GROUP_GIVEN_UP) {
            failure_explain(engine, options, message.group_given_up.error, error);
            return NULL;
        }
    }
    bool is_accepted = worker_weights_check(placement, &groups, digests, error) &&
                       replicas_accept(engine, options, &groups, error);
    return is_accepted ? &engine->report : NULL;
}

const struct rank_report *ranks_startup(troupe_engine *engine, const troupe_options *options,
                                        const struct placement *placement, struct error *error)
{
    return placement->is_linked
               ? group_startup(engine, options, placement, error)
               : single_rank_startup(engine, options, placement->devices[0], error);
}
