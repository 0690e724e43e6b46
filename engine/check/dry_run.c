/* Opens the real device if there is one, loads onto a memory estimate, and proposes a KV pool. */
#include "engine/check/dry_run.h"

#include <stdio.h>

#include "engine/check/heads.h"
#include "engine/options.h"
#include "engine/sized.h"
#include "runtime/integer.h"

struct rank_config dry_run_rank_config(const struct check *check, const struct limits *limits)
{
    const struct placement *placement = &check->placement;
    struct rank_config rank_config = options_rank_config(check->options, model_config(check->model),
                                                         &limits->device, placement->ranks);
    rank_config.transport = options_transports(check->options, check->on_cpu).first;
    rank_config.threads = options_thread_share(check->options, placement->device_count);
    return rank_config;
}

/* Never called. A device allocates room for collectives only if it is given this function. */
static bool all_reduce_refuse(void *context, float *values,
                              size_t count) /* NOLINT(*-non-const-*) */
{
    (void)context, (void)values, (void)count;
    return false;
}

/* This machine's CPU can stand in for another's, but nothing stands in for a GPU. */
static bool estimate_open(const struct check *check, uint32_t index, struct rank *rank,
                          struct memory_estimate *estimate, struct error *error)
{
    bool is_here = index < check->placement.device_count;
    if (is_here || check->on_cpu) {
        rank->setup.device_name = is_here ? check->placement.devices[index] : "cpu";
        if (!rank_prepare(rank, PHASE_OPEN, (struct pool_size){0}, error))
            return false;
        *estimate = estimate_from_device(rank->device);
        estimate->memory.free_bytes -=
            MIN(estimate->memory.free_bytes, estimate_nccl_bytes(&rank->setup.config));
        rank_close(rank);
    } else {
        if (!rank_configure(rank, error) ||
            !estimate_from_program(estimate, &rank->device_config, error))
            return false;
    }
    struct device_info *info = &estimate->device.info;
    if (!is_here) {
        estimate_resize(estimate, check->planned_bytes,
                        check->on_cpu ? 0 : estimate_driver_bytes(&rank->setup.config));
        snprintf(info->name, sizeof info->name, "a %s elsewhere", check->on_cpu ? "CPU" : "GPU");
    }
    if (info->maps_weights && !check->options->random_weights)
        info->dtype = model_config(rank->setup.model)->dtype;
    return true;
}

static bool rank_measure(const struct check *check, uint32_t index, struct rank *rank,
                         struct dry_run *dry_run)
{
    struct memory_estimate *estimate = &dry_run->estimate;
    if (!estimate_open(check, index, rank, estimate, &dry_run->error))
        return false;
    struct heads heads = heads_range(model_program(rank->setup.model)).most;
    const struct device_memory *memory = &estimate->memory;
    struct model_size size = model_size(rank->setup.model, &estimate->device.info);
    estimate->unloaded_bytes = size.bytes + size.scratch_bytes;
    dry_run->share = (troupe_share){
        .device = estimate->device.info.name,
        .heads = heads.query,
        .kv_heads = heads.kv,
        .weight_bytes = size.bytes,
        .workspace_bytes = memory->used_bytes + size.scratch_bytes,
        .free_bytes = MIN(memory->free_bytes + memory->used_bytes, memory->total_bytes),
        .is_gpu = !check->on_cpu,
        .is_estimate = index >= check->placement.device_count,
    };
    rank->device = &estimate->device;
    rank->next_phase = PHASE_LOAD;
    if (memory->total_bytes &&
        rank_prepare(rank, PHASE_LOAD, (struct pool_size){0}, &dry_run->error))
        dry_run->kv_blocks = rank->report.pool.kv_blocks;
    return true;
}

/* Sharding changes a model, so each rank reads its own. */
bool dry_run_make(struct dry_run *dry_run, const struct check *check, const struct limits *limits,
                  uint32_t index)
{
    *dry_run = (struct dry_run){0};
    const troupe_allocator *allocator = options_allocator(check->options);
    struct rank rank = {
        .setup = {
            .config = dry_run_rank_config(check, limits),
            .tp_rank = index % check->placement.ranks,
            .model = model_open(check->options->model, check->options->config_overrides_json,
                                !check->has_weights, allocator, &dry_run->error),
            .allocator = allocator,
            .collective.all_reduce = all_reduce_refuse,
        }};
    if (index < check->placement.device_count)
        rank.setup.config.ranks_per_device = placement_ranks_per_device(&check->placement, index);
    bool opened = rank.setup.model && rank_measure(check, index, &rank, dry_run);
    model_close(rank.setup.model);
    return opened;
}
