/* Does the work of each phase in which a group forms. */
#include "actors/executor/rank.h"

#include <string.h>

#include "kernels/backend.h"
#include "memory/budget.h"
#include "runtime/allocator.h"
#include "runtime/byte_size.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    SWAP_MAX_BLOCKS = 1 << 24,
    TEST_SUM_PERIOD = 4093, /* a prime, so that no two shards of a sum look alike */
    TEST_SUM_MAX_VALUES = 1 << 20,
};

static void doorbell_wake(void *doorbell)
{
    doorbell_ring(doorbell);
}

bool rank_configure(struct rank *rank, struct error *error)
{
    const struct rank_config *config = &rank->setup.config;
    model_set_context(rank->setup.model, config->limits.max_context);
    if (!model_shard(rank->setup.model, rank->setup.tp_rank, config->ranks, error) ||
        (config->rounds_to_fp8 && !model_round_to_fp8(rank->setup.model, error)))
        return false;
    struct collective collective = rank->setup.collective;
    collective.rank = rank->setup.tp_rank;
    collective.ranks = config->ranks;
    collective.transport = rank->report.transport = config->transport;
    rank->device_config = (struct device_config){
        .program = model_program(rank->setup.model),
        .limits = config->limits,
        .drawable_tokens = config->drawable_tokens,
        .dtype = config->dtype,
        .dtype_is_auto = config->dtype_is_auto,
        .kv_is_fp8 = config->kv_is_fp8,
        .kernels = config->kernels,
        .threads = config->threads,
        .allocator = rank->setup.allocator,
        .log = rank->setup.log,
        .wake = doorbell_wake,
        .wake_context = rank->setup.doorbell,
        .collective = config->ranks > 1 ? collective : (struct collective){0},
    };
    /* Plans are checked against the limits, and the device indexes them by the program. */
    return memcmp(&config->limits.caches, &model_program(rank->setup.model)->caches,
                  sizeof config->limits.caches) == 0 ||
           error_set(error, TROUPE_CORRUPT, "the leader's model has other KV caches");
}

static bool device_open(struct rank *rank, struct error *error)
{
    struct backend backend;
    if (!backend_find(&backend, rank->setup.device_name, error) || !rank_configure(rank, error))
        return false;
    if (rank->setup.has_own_process)
        backend_move_near(&backend, &rank->setup.log);
    rank->device_config.ordinal = backend.ordinal;
    rank->device = backend.ops->open(&rank->device_config, error);
    if (rank->device)
        rank->report.device = rank->device->info;
    return rank->device;
}

static bool is_in_group(const struct rank *rank)
{
    return rank->setup.config.ranks > 1;
}

/* Each rank gives a different multiple of each index, so the sum shows whose part went where. False
 * only if the device fails. A wrong sum is the transport's fault, so it is reported as
 * TRANSPORT_FAILED, and this rank lives on. */
static bool all_reduce_test(const struct rank *rank, float *values, size_t count,
                            struct error *error)
{
    uint32_t ranks = rank->setup.config.ranks;
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((i % TEST_SUM_PERIOD + 1) * (rank->setup.tp_rank + 1));
    if (!rank->device->ops->all_reduce(rank->device, values, count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t expected = (i % TEST_SUM_PERIOD + 1) * (ranks * (ranks + 1) / 2);
        if (values[i] != (float)expected) {
            error_format(
                error, TROUPE_DEVICE, NULL,
                "a test sum gave %g in place of %u. Something between the ranks damages data",
                values[i], expected);
            rank->setup.collective.fail(rank->setup.collective.context, error);
            break;
        }
    }
    return true;
}

/* NCCL takes other paths for a large sum than for a small one, and other memory. */
static bool collective_test(const struct rank *rank, struct error *error)
{
    size_t most = (size_t)rank->setup.config.limits.step_tokens *
                  program_all_reduce_width(rank->device_config.program);
    size_t small = MIN(most, TEST_SUM_PERIOD);
    size_t large =
        rank->setup.config.transport == TRANSPORT_HOST ? small : MIN(most, TEST_SUM_MAX_VALUES);
    float *values = allocator_new(rank->setup.allocator, large, sizeof *values);
    if (!values)
        return error_no_memory(error);
    uint64_t start_ns = clock_now_ns();
    rank->device->ops->connect(rank->device);
    bool is_valid = all_reduce_test(rank, values, small, error) &&
                    (large == small || all_reduce_test(rank, values, large, error));
    allocator_free(rank->setup.allocator, values);
    if (is_valid && !rank->setup.collective.await_loss(rank->setup.collective.context, 0))
        log_write(&rank->setup.log, TROUPE_LOG_DEBUG, "connecting and testing sums %s took %.3f s",
                  transport_name(rank->setup.config.transport),
                  (double)(clock_now_ns() - start_ns) / NS_PER_S);
    return is_valid;
}

static struct budget budget_now(const struct rank *rank)
{
    struct device_memory memory = rank->device->ops->memory(rank->device);
    bool is_cpu = rank->device_config.ordinal == DEVICE_CPU;
    uint32_t ranks = is_cpu ? 1 : rank->setup.config.ranks_per_device;
    return (struct budget){
        .device = rank->device->info.name,
        .is_cpu = is_cpu,
        .fraction = rank->setup.config.memory_fraction,
        .total_bytes = memory.total_bytes / ranks,
        .free_bytes = memory.free_bytes / ranks,
        .used_bytes = memory.used_bytes,
    };
}

static bool weights_load(struct rank *rank, struct error *error)
{
    struct budget budget = budget_now(rank);
    struct model_size size = model_size(rank->setup.model, &rank->device->info);
    model_expect_digest(rank->setup.model, rank->setup.config.weights_digest);
    if (!budget_check_weights(&budget, size.bytes + size.scratch_bytes,
                              size.rounded_bytes + size.scratch_bytes, error) ||
        !model_load(rank->setup.model, rank->device, rank->setup.progress, error))
        return false;
    rank->report.weights_digest = model_digest(rank->setup.model);
    model_close_files(rank->setup.model);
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
    const struct rank_config *config = &rank->setup.config;
    struct budget budget = budget_now(rank);
    struct pool_request request = {
        .block_bytes = rank->device->info.kv_token_bytes * config->limits.block_size,
        .context_blocks = divide_up(config->limits.max_context, config->limits.block_size),
        .max_batch = config->limits.max_batch,
    };
    uint64_t swap_blocks;
    if (!blocks_in(config->kv_bytes, request.block_bytes, "kv_bytes", "--kv-memory",
                   &request.blocks, error) ||
        !blocks_in(config->swap_bytes, request.block_bytes, "swap_bytes", "--swap-memory",
                   &swap_blocks, error))
        return false;
    request.blocks += config->kv_blocks; /* at most one of the two is set */
    /* A pool takes CPU memory only as it fills, so the other ranks' pools still look free. */
    if (budget.is_cpu && request.blocks == 0)
        budget.free_bytes /= config->ranks_per_device;
    rank->report.pool.swap_blocks = (uint32_t)MIN(swap_blocks, SWAP_MAX_BLOCKS);
    return budget_size_pool(&budget, &request, &rank->report.pool.kv_blocks, error);
}

static bool pool_allocate(struct rank *rank, struct pool_size pool, struct error *error)
{
    struct device *device = rank->device;
    /* A rank that replaces a lost one must match the group's pool, though it may have less room. */
    if (pool.kv_blocks > rank->report.pool.kv_blocks) {
        struct budget budget = budget_now(rank);
        struct pool_request request = {device->info.kv_token_bytes *
                                           rank->setup.config.limits.block_size,
                                       .blocks = pool.kv_blocks};
        if (!budget_size_pool(&budget, &request, &pool.kv_blocks, error))
            return false;
    }
    rank->report.pool = pool;
    /* A pool's size is in blocks of all layers, and each of those is a block in every cache. */
    uint32_t caches = rank->device_config.program->caches.count;
    return device->ops->kv_allocate(device, pool.kv_blocks * caches, pool.swap_blocks * caches,
                                    error);
}

/* Warming up runs all-reduces, so the ranks of a group do it together, in every epoch. */
static bool device_warm_up(struct rank *rank, struct pool_size pool, struct error *error)
{
    bool is_first = rank->next_phase == PHASE_WARM_UP;
    if ((is_first && !pool_allocate(rank, pool, error)) ||
        ((is_first || is_in_group(rank)) && !rank->device->ops->warm_up(rank->device, error)))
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
        return device_warm_up(rank, pool, error);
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
