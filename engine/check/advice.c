/* Tries plans for more and more GPUs of one size, in numbers that divide the heads evenly. */
#include "engine/check/advice.h"

#include <stdio.h>

#include "engine/check/heads.h"
#include "engine/options.h"
#include "model/shard.h"
#include "runtime/byte_size.h"

struct fit {
    uint32_t ranks; /* 0 if no number will do */
    uint32_t context;
};

/* 0 if the model does not fit. The last rank has the largest part of whatever is cut unevenly. */
static uint32_t plan_context(const struct check *plan)
{
    struct limits limits = {.ranks = plan->placement.ranks};
    struct error error;
    struct dry_run dry_run;
    if (!options_resolve_limits(&limits, plan->options, plan->model, false, &error) ||
        !dry_run_make(&dry_run, plan, &limits, plan->placement.ranks - 1))
        return 0;
    limits.kv_blocks = dry_run.kv_blocks;
    bool fits = limits.kv_blocks && options_fit_context(&limits, plan->options, &error);
    return fits ? limits.device.max_context : 0;
}

static struct fit fewest_ranks(struct check *check, const troupe_options *options,
                               uint64_t weight_bytes, uint64_t device_bytes)
{
    const struct program *program = model_program(check->model);
    struct check plan = *check;
    plan.options = options;
    plan.planned_bytes = device_bytes;
    struct error error;
    for (uint32_t ranks = 1; ranks <= ENGINE_MAX_RANKS && shard_check(program, ranks, &error) &&
                             check_progress(check, NULL, 0, 0);
         ranks++) {
        struct heads_spread heads = heads_spread(program, ranks);
        if (heads.least < heads.most || weight_bytes / ranks > device_bytes)
            continue;
        plan.placement = (struct placement){.ranks = ranks, .replicas = 1};
        uint32_t context = plan_context(&plan);
        if (context)
            return (struct fit){ranks, context};
    }
    return (struct fit){0};
}

static void advice_write(struct check *check, const struct memory_estimate *gpu)
{
    uint64_t device_bytes = gpu->memory.total_bytes;
    struct model_size size = model_size(check->model, &gpu->device.info);
    struct fit fit = fewest_ranks(check, check->options, size.bytes, device_bytes);
    char as_given[96] = "no --tensor-parallel fits";
    if (fit.ranks)
        snprintf(as_given, sizeof as_given, "--tensor-parallel %u fits, with a context of %u",
                 fit.ranks, fit.context);

    troupe_options rounding = *check->options;
    rounding.quantize = "fp8";
    struct fit rounded = {0};
    if (size.rounded_bytes < size.bytes)
        rounded = fewest_ranks(check, &rounding, size.rounded_bytes, device_bytes);
    char in_fp8[96] = "";
    if (rounded.ranks && rounded.ranks != fit.ranks)
        snprintf(in_fp8, sizeof in_fp8, ". With --quantize fp8, %u fits, with a context of %u",
                 rounded.ranks, rounded.context);
    report_warn(check->report, "advice",
                "on GPUs of %s, %s%s. Counts that divide the heads unevenly were not tried",
                byte_size(device_bytes).text, as_given, in_fp8);
}

void advice_report(struct check *check, const struct dry_run *dry_runs)
{
    for (uint32_t i = 0; !check->on_cpu && i < placement_all_ranks(&check->placement); i++) {
        const struct memory_estimate *gpu = &dry_runs[i].estimate;
        /* A pool of a given size takes as much of each GPU, however many there are. */
        if (dry_runs[i].error.status == TROUPE_NO_MEMORY &&
            check->options->kv_bytes < gpu->memory.total_bytes) {
            advice_write(check, gpu);
            return;
        }
    }
}
