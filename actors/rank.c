/* The work of each phase. */
#include "actors/rank.h"

#include "kernels/backend.h"
#include "memory/budget.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

enum {
    SWAP_MAX_BLOCKS = 1 << 24,
    PROBE_VALUES = 4096,
};

static void doorbell_wake(void *doorbell)
{
    doorbell_ring(doorbell);
}

static bool device_open(struct rank *rank, struct error *error)
{
    const struct rank_terms *terms = &rank->terms;
    struct backend backend;
    if (!backend_find(&backend, rank->device_name, error) ||
        !backend_check_ranks(&backend, terms->ranks, error) ||
        !model_slice(rank->model, rank->number, terms->ranks, error))
        return false;
    rank->config = (struct device_config){
        .ordinal = backend.ordinal,
        .shape = model_config(rank->model)->shape,
        .limits = terms->limits,
        .drawable_tokens = terms->drawable_tokens,
        .dtype = terms->dtype,
        .dtype_is_auto = terms->dtype_is_auto,
        .kernels = terms->kernels,
        .threads = terms->threads,
        .allocator = rank->allocator,
        .log = rank->log,
        .wake = doorbell_wake,
        .wake_context = rank->doorbell,
        .collective = terms->ranks > 1 ? rank->collective : (struct collective){0},
    };
    rank->device = backend.ops->open(&rank->config, error);
    if (rank->device)
        rank->report.device = rank->device->info;
    return rank->device;
}

/* Each rank gives its own multiple of each place, so a sum shows whose part went where. One that is
 * cut short is no fault of this rank's, and its answer will be ignored. */
static bool collective_probe(const struct rank *rank, struct error *error)
{
    const struct collective *collective = &rank->config.collective;
    float values[PROBE_VALUES];
    for (uint32_t i = 0; i < PROBE_VALUES; i++)
        values[i] = (float)((i + 1) * (rank->number + 1));
    if (!collective->sum || !collective->sum(collective->context, values, PROBE_VALUES))
        return true;
    for (uint32_t i = 0; i < PROBE_VALUES; i++) {
        uint32_t expected = (i + 1) * (rank->terms.ranks * (rank->terms.ranks + 1) / 2);
        if (values[i] != (float)expected)
            return error_set(error, TROUPE_DEVICE,
                             "a test sum gave %g in place of %u. Something between the ranks "
                             "damages data",
                             values[i], expected);
    }
    return true;
}

static struct budget budget_now(const struct rank *rank)
{
    struct device_memory memory = rank->device->ops->memory(rank->device);
    return (struct budget){
        .device = rank->device->info.name,
        .is_host = rank->config.ordinal == DEVICE_CPU,
        .fraction = rank->terms.memory_fraction,
        .total_bytes = memory.total_bytes,
        .free_bytes = memory.free_bytes,
        .used_bytes = memory.used_bytes,
    };
}

static bool weights_load(struct rank *rank, struct error *error)
{
    struct budget budget = budget_now(rank);
    uint64_t bytes = model_size(rank->model, &rank->device->info).bytes;
    return budget_check_weights(&budget, bytes, error) &&
           model_load(rank->model, rank->device, rank->progress, &rank->forward, error);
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
    const struct rank_terms *terms = &rank->terms;
    struct budget budget = budget_now(rank);
    struct pool_wish wish = {
        .block_bytes = rank->device->info.kv_token_bytes * terms->limits.block_size,
        .context_blocks = divide_up(terms->limits.max_context, terms->limits.block_size),
        .max_batch = terms->limits.max_batch,
    };
    uint64_t swap_blocks;
    if (!blocks_in(terms->kv_bytes, wish.block_bytes, "kv_bytes", "--kv-memory", &wish.blocks,
                   error) ||
        !blocks_in(terms->swap_bytes, wish.block_bytes, "swap_bytes", "--swap-memory", &swap_blocks,
                   error))
        return false;
    wish.blocks += terms->kv_blocks; /* at most one of the two is set */
    rank->report.pool.swap_blocks = (uint32_t)MIN(swap_blocks, SWAP_MAX_BLOCKS);
    return budget_size_pool(&budget, &wish, &rank->report.pool.kv_blocks, error);
}

static bool device_start(struct rank *rank, struct pool_size pool, struct error *error)
{
    struct device *device = rank->device;
    /* The pool may be older than this rank, and from a time when there was more room. */
    if (pool.kv_blocks > rank->report.pool.kv_blocks) {
        struct budget budget = budget_now(rank);
        struct pool_wish wish = {device->info.kv_token_bytes * rank->terms.limits.block_size,
                                 .blocks = pool.kv_blocks};
        if (!budget_size_pool(&budget, &wish, &pool.kv_blocks, error))
            return false;
    }
    if (!device->ops->kv_allocate(device, pool.kv_blocks, pool.swap_blocks, error) ||
        !device->ops->warm_up(device, rank->forward, error))
        return false;
    rank->report.pool = pool;
    rank->report.used_bytes = budget_now(rank).used_bytes;
    return true;
}

static bool phase_run(struct rank *rank, enum phase phase, struct pool_size pool,
                      struct error *error)
{
    if (phase > rank->next_phase)
        return error_set(error, TROUPE_CORRUPT, "the leader skipped a phase");
    if (phase == PHASE_CONNECT)
        return collective_probe(rank, error);
    if (phase < rank->next_phase)
        return true;
    if (phase == PHASE_OPEN)
        return device_open(rank, error);
    if (phase == PHASE_LOAD)
        return weights_load(rank, error) && pool_propose(rank, error);
    return device_start(rank, pool, error);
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
