/* The work of each phase. */
#include "actors/executor/rank.h"

#include "kernels/backend.h"
#include "memory/budget.h"
#include "runtime/allocator.h"
#include "runtime/byte_size.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    SWAP_MAX_BLOCKS = 1 << 24,
    PROBE_PERIOD = 4093, /* a prime, so that no two shards of a sum look alike */
    PROBE_MOST_VALUES = 1 << 20,
};

static void doorbell_wake(void *doorbell)
{
    doorbell_ring(doorbell);
}

bool rank_model_fit(struct rank *rank, struct error *error)
{
    return model_shard(rank->model, rank->number, rank->rank_config.ranks, error) &&
           (!rank->rank_config.rounds_to_fp8 || model_round_to_fp8(rank->model, error));
}

static bool device_open(struct rank *rank, struct error *error)
{
    const struct rank_config *rank_config = &rank->rank_config;
    struct backend backend;
    if (!backend_find(&backend, rank->device_name, error) || !rank_model_fit(rank, error))
        return false;
    if (rank->has_own_process)
        backend_move_near(&backend, &rank->log);
    rank->collective.rank = rank->number;
    rank->collective.ranks = rank_config->ranks;
    rank->collective.transport = rank->report.transport = rank_config->transport;
    rank->config = (struct device_config){
        .ordinal = backend.ordinal,
        .shape = model_config(rank->model)->shape,
        .limits = rank_config->limits,
        .drawable_tokens = rank_config->drawable_tokens,
        .dtype = rank_config->dtype,
        .dtype_is_auto = rank_config->dtype_is_auto,
        .kv_is_fp8 = rank_config->kv_is_fp8,
        .kernels = rank_config->kernels,
        .threads = rank_config->threads,
        .allocator = rank->allocator,
        .log = rank->log,
        .wake = doorbell_wake,
        .wake_context = rank->doorbell,
        .collective = rank_config->ranks > 1 ? rank->collective : (struct collective){0},
    };
    rank->device = backend.ops->open(&rank->config, error);
    if (rank->device)
        rank->report.device = rank->device->info;
    return rank->device;
}

static bool is_in_group(const struct rank *rank)
{
    return rank->rank_config.ranks > 1;
}

/* Each rank gives its own multiple of each place, so a sum shows whose part went where. One that is
 * cut short is ignored, and so is the complaint about it. */
static bool sum_test(const struct rank *rank, float *values, size_t count, struct error *error)
{
    uint32_t ranks = rank->rank_config.ranks;
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((i % PROBE_PERIOD + 1) * (rank->number + 1));
    if (!rank->device->ops->all_reduce(rank->device, values, count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t expected = (i % PROBE_PERIOD + 1) * (ranks * (ranks + 1) / 2);
        if (values[i] != (float)expected) {
            error_format(
                error, TROUPE_DEVICE, NULL,
                "a test sum gave %g in place of %u. Something between the ranks damages data",
                values[i], expected);
            rank->collective.fail(rank->collective.context, error);
            break;
        }
    }
    return true;
}

/* NCCL takes other paths for a large sum than for a small one, and other memory. */
static bool collective_test(const struct rank *rank, struct error *error)
{
    size_t most = (size_t)rank->rank_config.limits.step_tokens * rank->config.shape.hidden;
    size_t small = MIN(most, PROBE_PERIOD);
    size_t large =
        rank->rank_config.transport == TRANSPORT_HOST ? small : MIN(most, PROBE_MOST_VALUES);
    float *values = allocator_new(rank->allocator, large, sizeof *values);
    if (!values)
        return error_no_memory(error);
    uint64_t start_ns = clock_now_ns();
    rank->device->ops->connect(rank->device);
    bool is_valid = sum_test(rank, values, small, error) &&
                    (large == small || sum_test(rank, values, large, error));
    allocator_free(rank->allocator, values);
    if (is_valid && !rank->collective.is_lost(rank->collective.context, 0))
        log_write(&rank->log, TROUPE_LOG_DEBUG, "connecting and testing sums %s took %.3f s",
                  transport_name(rank->rank_config.transport),
                  (double)(clock_now_ns() - start_ns) / NS_PER_S);
    return is_valid;
}

static struct budget budget_now(const struct rank *rank)
{
    struct device_memory memory = rank->device->ops->memory(rank->device);
    bool is_host = rank->config.ordinal == DEVICE_CPU;
    uint32_t shares = is_host ? 1 : rank->rank_config.sharers;
    return (struct budget){
        .device = rank->device->info.name,
        .is_host = is_host,
        .fraction = rank->rank_config.memory_fraction,
        .total_bytes = memory.total_bytes / shares,
        .free_bytes = memory.free_bytes / shares,
        .used_bytes = memory.used_bytes,
    };
}

static bool weights_load(struct rank *rank, struct error *error)
{
    struct budget budget = budget_now(rank);
    struct model_size size = model_size(rank->model, &rank->device->info);
    model_expect_digest(rank->model, rank->rank_config.weights_digest);
    if (!budget_check_weights(&budget, size.bytes + size.scratch_bytes,
                              size.rounded_bytes + size.scratch_bytes, error) ||
        !model_load(rank->model, rank->device, rank->progress, &rank->forward, error))
        return false;
    rank->report.weights_digest = model_digest(rank->model);
    model_close_files(rank->model);
    return true;
}

static bool blocks_in(uint64_t bytes, uint64_t block_bytes, const char *field, const char *flag,
                      uint64_t *blocks, struct error *error)
{
    *blocks = bytes / block_bytes;
    return *blocks > 0 || bytes == 0 ||
           error_invalid(error, field, "%s is %s, but one KV block of this model takes %s", flag,
                         byte_size(bytes).text, byte_size(block_bytes).text);
}

static bool pool_propose(struct rank *rank, struct error *error)
{
    const struct rank_config *rank_config = &rank->rank_config;
    struct budget budget = budget_now(rank);
    struct pool_wish wish = {
        .block_bytes = rank->device->info.kv_token_bytes * rank_config->limits.block_size,
        .context_blocks =
            divide_up(rank_config->limits.max_context, rank_config->limits.block_size),
        .max_batch = rank_config->limits.max_batch,
    };
    uint64_t swap_blocks;
    if (!blocks_in(rank_config->kv_bytes, wish.block_bytes, "kv_bytes", "--kv-memory", &wish.blocks,
                   error) ||
        !blocks_in(rank_config->swap_bytes, wish.block_bytes, "swap_bytes", "--swap-memory",
                   &swap_blocks, error))
        return false;
    wish.blocks += rank_config->kv_blocks; /* at most one of the two is set */
    /* A pool takes host memory only as it fills, so the other ranks' pools still look free. */
    if (budget.is_host && wish.blocks == 0)
        budget.free_bytes /= rank_config->sharers;
    rank->report.pool.swap_blocks = (uint32_t)MIN(swap_blocks, SWAP_MAX_BLOCKS);
    return budget_size_pool(&budget, &wish, &rank->report.pool.kv_blocks, error);
}

static bool pool_allocate(struct rank *rank, struct pool_size pool, struct error *error)
{
    struct device *device = rank->device;
    /* The pool may be older than this rank, and from a time when there was more room. */
    if (pool.kv_blocks > rank->report.pool.kv_blocks) {
        struct budget budget = budget_now(rank);
        struct pool_wish wish = {device->info.kv_token_bytes * rank->rank_config.limits.block_size,
                                 .blocks = pool.kv_blocks};
        if (!budget_size_pool(&budget, &wish, &pool.kv_blocks, error))
            return false;
    }
    rank->report.pool = pool;
    return device->ops->kv_allocate(device, pool.kv_blocks, pool.swap_blocks, error);
}

/* Warming up takes sums, so in a group all do it together, in each epoch. */
static bool device_start(struct rank *rank, struct pool_size pool, struct error *error)
{
    bool is_first = rank->next_phase == PHASE_START;
    if ((is_first && !pool_allocate(rank, pool, error)) ||
        ((is_first || is_in_group(rank)) &&
         !rank->device->ops->warm_up(rank->device, rank->forward, error)))
        return false;
    rank->report.used_bytes = budget_now(rank).used_bytes;
    return true;
}

static bool phase_run(struct rank *rank, enum phase phase, struct pool_size pool,
                      struct error *error)
{
    if (phase > rank->next_phase)
        return error_set(error, TROUPE_CORRUPT, "the leader skipped a phase");
    bool is_new = phase == rank->next_phase;
    switch (phase) {
    case PHASE_OPEN:
        if (!is_new && is_in_group(rank))
            rank->device->ops->disconnect(rank->device);
        return !is_new || device_open(rank, error);
    case PHASE_CONNECT:
        return !is_in_group(rank) || collective_test(rank, error);
    case PHASE_LOAD:
        return !is_new || (weights_load(rank, error) && pool_propose(rank, error));
    default:
        return device_start(rank, pool, error);
    }
}

const struct rank_report *rank_prepare(struct rank *rank, enum phase phase, struct pool_size pool,
                                       struct error *error)
{
    if (!phase_run(rank, phase, pool, error))
        return NULL;
    rank->next_phase = MAX(rank->next_phase, phase + 1);
    return &rank->report;
}

void rank_close(struct rank *rank)
{
    if (rank->device)
        rank->device->ops->close(rank->device);
    rank->device = NULL;
}
