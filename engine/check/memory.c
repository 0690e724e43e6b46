/* Makes a dry run of each rank's start, and reports them. The smallest pool decides the context, as
 * it does in a group. */
#include "engine/check/memory.h"

#include <stdio.h>

#include "engine/check/advice.h"
#include "engine/options.h"
#include "runtime/byte_size.h"
#include "runtime/integer.h"

/* False if a device would not even open. Devices elsewhere are all alike, so one replica of them
 * stands for the rest. */
static bool ranks_dry_run(struct check *check, const struct limits *limits,
                          struct dry_run *dry_runs)
{
    const struct placement *placement = &check->placement;
    for (uint32_t i = 0; i < placement_all_ranks(placement) && check_progress(check, NULL, 0, 0);
         i++) {
        if (i >= placement->device_count + placement->ranks) {
            dry_runs[i] = dry_runs[i - placement->ranks];
        } else if (!dry_run_make(&dry_runs[i], check, limits, i)) {
            error_prepend(&dry_runs[i].error, "rank %u", i);
            return report_fail(check->report, "opening", &dry_runs[i].error);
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
    const char *windows = context > report->shown.kv_tokens
                              ? ", or more once they have left some layers' windows"
                              : "";
    if (context < wanted)
        report_warn(report, "context",
                    "%u tokens fit, of the model's %u%s. For more, enlarge the KV pool with "
                    "--kv-memory or --memory-fraction, or use more ranks",
                    context, wanted, proviso);
    else
        report_ok(report, "context", "%u tokens fit, and the KV pool holds %llu in all%s%s",
                  context, (unsigned long long)report->shown.kv_tokens, windows, proviso);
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
    struct rank_config rank_config = dry_run_rank_config(check, limits);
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
    struct limits limits = {.ranks = check->placement.ranks};
    struct error error;
    if (!options_resolve_limits(&limits, check->options, check->model, check->on_cpu, &error)) {
        report_fail(check->report, "context", &error);
        return;
    }
    struct rope_warning warning =
        options_rope_warning(model_config(check->model), limits.device.max_context);
    if (*warning.text)
        report_warn(check->report, "rope", "%s", warning.text);
    struct dry_run *dry_runs =
        arena_new(&check->report->arena, placement_all_ranks(&check->placement), sizeof *dry_runs);
    if (!dry_runs || !ranks_dry_run(check, &limits, dry_runs))
        return;
    dry_runs_report(check, &limits, dry_runs);
    advice_report(check, dry_runs);
}
