/* Rehearses each rank's start: it opens the real device if there is one, loads onto a memory
 * estimate, and proposes a pool. The smallest of those decides the context, as it does in a group.
 */
#include "engine/check/check.h"

#include <stdio.h>

#include "actors/executor/rank.h"
#include "engine/check/memory_estimate.h"
#include "engine/options.h"
#include "engine/sized.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

struct rehearsal {
    struct memory_estimate memory_estimate;
    troupe_share share;
    uint32_t kv_blocks; /* that it proposes; 0 if its memory is unknown or too small */
    struct error error; /* TROUPE_OK if there was none */
};

static struct rank_config rank_config_make(const struct check *check, const struct limits *limits)
{
    const struct placement *placement = &check->placement;
    struct rank_config rank_config = options_rank_config(check->options, model_config(check->model),
                                                         &limits->step, placement->ranks);
    rank_config.transport = options_transports(check->options, check->on_cpu).first;
    rank_config.threads = options_thread_share(check->options, placement->device_count);
    return rank_config;
}

/* Never called, but a device that has a sum to call reserves room for it. */
static bool sum_refuse(void *context, float *values, size_t count) /* NOLINT(*-non-const-*) */
{
    (void)context, (void)values, (void)count;
    return false;
}

/* This machine's CPU can stand in for another's, but nothing stands in for a GPU. */
static bool memory_estimate_open(const struct check *check, uint32_t index, struct rank *rank,
                                 struct memory_estimate *memory_estimate, struct error *error)
{
    bool is_here = index < check->placement.device_count;
    if (is_here || check->on_cpu) {
        rank->device_name = is_here ? check->placement.devices[index] : "cpu";
        if (!rank_prepare(rank, PHASE_OPEN, (struct pool_size){0}, error))
            return false;
        *memory_estimate = memory_estimate_copy(rank->device);
        memory_estimate->memory.free_bytes -=
            MIN(memory_estimate->memory.free_bytes, memory_estimate_nccl_bytes(&rank->rank_config));
        rank_close(rank);
    } else {
        if (!rank_model_fit(rank, error))
            return false;
        *memory_estimate =
            memory_estimate_estimate_gpu(&model_config(rank->model)->shape, &rank->rank_config);
    }
    struct device_info *info = &memory_estimate->device.info;
    if (!is_here) {
        memory_estimate_resize(memory_estimate, check->planned_bytes,
                               check->on_cpu ? 0
                                             : memory_estimate_driver_bytes(&rank->rank_config));
        snprintf(info->name, sizeof info->name, "a %s elsewhere", check->on_cpu ? "CPU" : "GPU");
    }
    if (info->maps_weights && !check->options->random_weights)
        info->dtype = model_config(rank->model)->dtype;
    return true;
}

static bool rank_rehearse(const struct check *check, uint32_t index, struct rank *rank,
                          struct rehearsal *rehearsal)
{
    struct memory_estimate *memory_estimate = &rehearsal->memory_estimate;
    if (!memory_estimate_open(check, index, rank, memory_estimate, &rehearsal->error))
        return false;
    const struct device_shape *shape = &model_config(rank->model)->shape;
    const struct device_memory *memory = &memory_estimate->memory;
    struct model_size size = model_size(rank->model, &memory_estimate->device.info);
    memory_estimate->unloaded_bytes = size.bytes + size.scratch_bytes;
    rehearsal->share = (troupe_share){
        .device = memory_estimate->device.info.name,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .weight_bytes = size.bytes,
        .workspace_bytes = memory->used_bytes + size.scratch_bytes,
        .free_bytes = MIN(memory->free_bytes + memory->used_bytes, memory->total_bytes),
        .is_gpu = !check->on_cpu,
        .is_estimate = index >= check->placement.device_count,
    };
    rank->device = &memory_estimate->device;
    rank->next_phase = PHASE_LOAD;
    if (memory->total_bytes &&
        rank_prepare(rank, PHASE_LOAD, (struct pool_size){0}, &rehearsal->error))
        rehearsal->kv_blocks = rank->report.pool.kv_blocks;
    return true;
}

/* False if a device would not even open. Slicing changes a model, so each rank reads its own. */
static bool ranks_rehearse(struct check *check, const struct limits *limits,
                           struct rehearsal *rehearsals)
{
    const troupe_allocator *allocator = options_allocator(check->options);
    for (uint32_t i = 0;
         i < placement_all_ranks(&check->placement) && check_progress(check, NULL, 0, 0); i++) {
        struct error *error = &rehearsals[i].error;
        struct rank rank = {
            .rank_config = rank_config_make(check, limits),
            .number = i % check->placement.ranks,
            .model = model_open(check->options->model, !check->has_weights, allocator, error),
            .allocator = allocator,
            .collective.all_reduce = sum_refuse,
        };
        if (i < check->placement.device_count)
            rank.rank_config.sharers = placement_sharers(&check->placement, i);
        bool opened = rank.model && rank_rehearse(check, i, &rank, &rehearsals[i]);
        model_close(rank.model);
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
static void host_report(const struct check *check, const struct rehearsal *rehearsals)
{
    struct error error;
    if (!placement_check_host_memory(&check->placement, check->options, check->model, &error)) {
        report_fail(check->report, "host memory", &error);
        return;
    }
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < check->placement.device_count; i++) {
        const troupe_share *share = &rehearsals[i].share;
        bytes += share->weight_bytes + share->workspace_bytes + share->kv_bytes;
    }
    uint64_t free_bytes = rehearsals[0].share.free_bytes;
    report_add(check->report, bytes <= free_bytes ? TROUPE_VERDICT_OK : TROUPE_VERDICT_WARNING,
               "host memory", "the ranks here take up to %s together, of %s free%s",
               byte_size(bytes).text, byte_size(free_bytes).text,
               bytes <= free_bytes ? "" : ". Lower --kv-memory, or use more hosts");
}

static void context_report(const struct check *check, struct limits *limits)
{
    struct report *report = check->report;
    uint32_t wanted = limits->step.max_context;
    struct error error;
    report->shown.kv_tokens = (uint64_t)limits->kv_blocks * limits->step.block_size;
    if (!options_fit_context(limits, check->options, &error)) {
        report_fail(report, "context", &error);
        return;
    }
    uint32_t context = report->shown.max_context = limits->step.max_context;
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
static uint32_t pool_agree(const struct rehearsal *rehearsals, uint32_t ranks)
{
    uint32_t blocks = rehearsals[0].kv_blocks;
    for (uint32_t i = 0; i < ranks; i++) {
        if (rehearsals[i].share.free_bytes)
            blocks = MIN(blocks, rehearsals[i].kv_blocks);
    }
    return blocks;
}

static void rehearsals_report(const struct check *check, struct limits *limits,
                              struct rehearsal *rehearsals)
{
    const struct placement *placement = &check->placement;
    dtype_report(check, &rehearsals[0].memory_estimate.device.info);
    struct rank_config rank_config = rank_config_make(check, limits);
    if (!check->on_cpu && check->planned_bytes)
        report_ok(check->report, "estimate",
                  "each GPU has %s, less an allowance of %s for its driver and NCCL. Workspace is "
                  "calculated, not measured",
                  byte_size(check->planned_bytes).text,
                  byte_size(memory_estimate_driver_bytes(&rank_config)).text);
    limits->kv_blocks = pool_agree(rehearsals, placement_all_ranks(placement));
    for (uint32_t i = 0; i < placement_all_ranks(placement); i++) {
        struct rehearsal *rehearsal = &rehearsals[i];
        rehearsal->share.kv_bytes = rehearsal->memory_estimate.device.info.kv_token_bytes *
                                    limits->step.block_size * limits->kv_blocks;
        share_report(check->report, i, &rehearsal->share, &rehearsal->error);
    }
    if (check->on_cpu && placement->device_count > 1)
        host_report(check, rehearsals);
    if (limits->kv_blocks)
        context_report(check, limits);
    else if (!rehearsals[0].share.free_bytes)
        report_warn(check->report, "context",
                    "unknown, as the devices' memory is. Give it as --device-memory");
}

void check_memory(struct check *check)
{
    struct limits limits = {0};
    struct error error;
    if (!options_resolve_limits(&limits, check->options, model_config(check->model), check->on_cpu,
                                &error)) {
        report_fail(check->report, "context", &error);
        return;
    }
    struct rehearsal *rehearsals = arena_new(
        &check->report->arena, placement_all_ranks(&check->placement), sizeof *rehearsals);
    if (rehearsals && ranks_rehearse(check, &limits, rehearsals))
        rehearsals_report(check, &limits, rehearsals);
}
