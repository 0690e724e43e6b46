/* Makes a dry run of each rank's start: opens the real device if there is one, loads onto a memory
 * estimate, and proposes a KV pool. The smallest pool decides the context, as it does in a group.
 */
#include "engine/check/memory.h"

#include <stdio.h>

#include "actors/executor/rank.h"
#include "engine/check/memory_estimate.h"
#include "engine/options.h"
#include "engine/sized.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

struct dry_run {
    struct memory_estimate estimate;
    troupe_share share;
    uint32_t kv_blocks; /* that it proposes; 0 if its memory is unknown or too small */
    struct error error; /* TROUPE_OK if there was none */
};

static struct rank_config rank_config_make(const struct check *check, const struct limits *limits)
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

static bool rank_dry_run(const struct check *check, uint32_t index, struct rank *rank,
                         struct dry_run *dry_run)
{
    struct memory_estimate *estimate = &dry_run->estimate;
    if (!estimate_open(check, index, rank, estimate, &dry_run->error))
        return false;
    struct heads heads = program_heads(model_program(rank->setup.model));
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

/* False if a device would not even open. Sharding changes a model, so each rank reads its own. */
static bool ranks_dry_run(struct check *check, const struct limits *limits,
                          struct dry_run *dry_runs)
{
    const troupe_allocator *allocator = options_allocator(check->options);
    for (uint32_t i = 0;
         i < placement_all_ranks(&check->placement) && check_progress(check, NULL, 0, 0); i++) {
        struct error *error = &dry_runs[i].error;
        struct rank rank = {
            .setup = {
                .config = rank_config_make(check, limits),
                .tp_rank = i % check->placement.ranks,
                .model = model_open(check->options->model, !check->has_weights, allocator, error),
                .allocator = allocator,
                .collective.all_reduce = all_reduce_refuse,
            }};
        if (i < check->placement.device_count)
            rank.setup.config.ranks_per_device = placement_ranks_per_device(&check->placement, i);
        bool opened = rank.setup.model && rank_dry_run(check, i, &rank, &dry_runs[i]);
        model_close(rank.setup.model);
        if (!opened) {
            error_prepend(error, "rank %u", i);
            return report_fail(check->report, "opening", error);
        }
    }
    return !check->is_cancelled;
}

static void dtype_report(const struct check *check, const struct device_info *device)
{
    enum dtype stored = model_config(check->model)->dtype;
    enum dtype asked = device->dtype;
    const char *name = dtype_name(device->dtype);
    bool is_16_bit = options_dtype(check->options, &asked) && asked != DTYPE_FLOAT32;
    if (check->on_cpu && is_16_bit && model_packing(check->model) == PACKING_FP8)
        report_warn(check->report, "dtype",
                    "%s rounds the inputs of FP8 products as on a GPU, which makes a CPU no "
                    "faster. Leave out --dtype to keep them exact",
                    dtype_name(asked));
    else if (asked != device->dtype)
        report_warn(check->report, "dtype",
                    "%s, as a CPU reads weights in their stored type. Leave out --dtype", name);
    else if (device->dtype == DTYPE_FLOAT16 && stored != DTYPE_FLOAT16)
        report_warn(check->report, "dtype",
                    "float16, which has less range than the model's %s. If requests fail as not "
                    "finite, use --dtype float32",
                    dtype_name(stored));
    else
        report_ok(check->report, "dtype", "%s%s", name,
                  device->dtype == stored ? ", the model's own" : "");
}

static void share_report(struct report *report, uint32_t rank, const troupe_share *share,
                         const struct error *error)
{
    char name[16];
    char needs[160];
    snprintf(name, sizeof name, "rank %u", rank);
    snprintf(needs, sizeof needs, "%u head%s, %u KV head%s, weights %s, workspace %s", share->heads,
             plural(share->heads), share->kv_heads, plural(share->kv_heads),
             byte_size(share->weight_bytes).text, byte_size(share->workspace_bytes).text);
    char pool[48] = "";
    char room[48] = "";
    if (share->kv_bytes)
        snprintf(pool, sizeof pool, ", KV %s", byte_size(share->kv_bytes).text);
    if (share->free_bytes)
        snprintf(room, sizeof room, ", of %s free", byte_size(share->free_bytes).text);
    if (error->status != TROUPE_OK)
        report_add(report, TROUPE_VERDICT_FAILURE, name, "%s: %s", needs, error->message);
    else
        report_ok(report, name, "%s%s%s, on %s%s", needs, pool, room, share->device,
                  share->is_estimate ? " (an estimate)" : "");
    report_add_share(report, *share);
}

/* Each rank checks its weights, and a pool of a given size, against the whole host. */
static void host_report(const struct check *check, const struct dry_run *dry_runs)
{
    struct error error;
    if (!placement_check_host_memory(&check->placement, check->options, check->model, &error)) {
        report_fail(check->report, "host memory", &error);
        return;
    }
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < check->placement.device_count; i++) {
        const troupe_share *share = &dry_runs[i].share;
        bytes += share->weight_bytes + share->workspace_bytes + share->kv_bytes;
    }
    uint64_t free_bytes = dry_runs[0].share.free_bytes;
    report_add(check->report, bytes <= free_bytes ? TROUPE_VERDICT_OK : TROUPE_VERDICT_WARNING,
               "host memory", "the ranks here take up to %s together, of %s free%s",
               byte_size(bytes).text, byte_size(free_bytes).text,
               bytes <= free_bytes ? "" : ". Lower --kv-memory, or use more hosts");
}

static void context_report(const struct check *check, struct limits *limits)
{
    struct report *report = check->report;
    uint32_t wanted = limits->device.max_context;
    struct error error;
    report->shown.kv_tokens = (uint64_t)limits->kv_blocks * limits->device.block_size;
    if (!options_fit_context(limits, check->options, &error)) {
        report_fail(report, "context", &error);
        return;
    }
    uint32_t context = report->shown.max_context = limits->device.max_context;
    bool has_workers = check->options->listen && check->placement.device_count;
    const char *proviso = has_workers ? ", if the workers have as much room" : "";
    if (context < wanted)
        report_warn(report, "context",
                    "%u tokens fit, of the model's %u%s. For more, enlarge the KV pool with "
                    "--kv-memory or --memory-fraction, or use more ranks",
                    context, wanted, proviso);
    else
        report_ok(report, "context", "%u tokens fit, and the KV pool holds %llu in all%s", context,
                  (unsigned long long)report->shown.kv_tokens, proviso);
}

/* 0 if a rank has failed, or none knows its memory. */
static uint32_t pool_agree(const struct dry_run *dry_runs, uint32_t ranks)
{
    uint32_t blocks = dry_runs[0].kv_blocks;
    for (uint32_t i = 0; i < ranks; i++) {
        if (dry_runs[i].share.free_bytes)
            blocks = MIN(blocks, dry_runs[i].kv_blocks);
    }
    return blocks;
}

static void dry_runs_report(const struct check *check, struct limits *limits,
                            struct dry_run *dry_runs)
{
    const struct placement *placement = &check->placement;
    dtype_report(check, &dry_runs[0].estimate.device.info);
    struct rank_config rank_config = rank_config_make(check, limits);
    if (!check->on_cpu && check->planned_bytes)
        report_ok(check->report, "estimate",
                  "each GPU has %s, less an allowance of %s for its driver and NCCL. Workspace is "
                  "calculated, not measured",
                  byte_size(check->planned_bytes).text,
                  byte_size(estimate_driver_bytes(&rank_config)).text);
    limits->kv_blocks = pool_agree(dry_runs, placement_all_ranks(placement));
    for (uint32_t i = 0; i < placement_all_ranks(placement); i++) {
        struct dry_run *dry_run = &dry_runs[i];
        dry_run->share.kv_bytes = dry_run->estimate.device.info.kv_token_bytes *
                                  limits->device.block_size * limits->kv_blocks;
        share_report(check->report, i, &dry_run->share, &dry_run->error);
    }
    if (check->on_cpu && placement->device_count > 1)
        host_report(check, dry_runs);
    if (limits->kv_blocks)
        context_report(check, limits);
    else if (!dry_runs[0].share.free_bytes)
        report_warn(check->report, "context",
                    "unknown, as the devices' memory is. Give it as --device-memory");
}

void check_memory(struct check *check)
{
    struct limits limits = {0};
    struct error error;
    if (!options_resolve_limits(&limits, check->options, check->model, check->on_cpu, &error)) {
        report_fail(check->report, "context", &error);
        return;
    }
    struct dry_run *dry_runs =
        arena_new(&check->report->arena, placement_all_ranks(&check->placement), sizeof *dry_runs);
    if (dry_runs && ranks_dry_run(check, &limits, dry_runs))
        dry_runs_report(check, &limits, dry_runs);
}
