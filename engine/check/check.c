/* troupe_check: runs the checks of troupe_open, through the same functions. It reports each result,
 * and goes on past a failure to any check that does not depend on it. */
#include <stdio.h>
#include <unistd.h>

#include "actors/remote/wire/handshake.h"
#include "engine/check/collective.h"
#include "engine/check/heads.h"
#include "engine/check/machine.h"
#include "engine/check/memory.h"
#include "engine/options.h"
#include "engine/sized.h"
#include "model/checkpoint/model_files.h"
#include "model/shard.h"
#include "runtime/address.h"
#include "runtime/file.h"
#include "runtime/float_mode.h"
#include "runtime/host_buffer.h"
#include "text/codec.h"

static bool settings_check(struct check *check)
{
    struct error error;
    if (!options_check(check->options, &error))
        return report_fail(check->report, "settings", &error);
    report_ok(check->report, "settings", "each is in range, and none contradicts another");
    return true;
}

static bool devices_check(struct check *check)
{
    struct placement *placement = &check->placement;
    struct error error;
    if (!placement_make(placement, check->options, &error))
        return report_fail(check->report, "devices", &error);
    check->on_cpu = placement_is_on_cpu(placement);
    uint32_t own = placement->device_count;
    const char *kind = check->on_cpu ? "the CPU" : own == 1 ? "a GPU" : "GPUs";
    uint32_t all = placement_all_ranks(placement);
    if (own == all)
        report_ok(check->report, "devices", "%u rank%s on %s", own, plural(own), kind);
    else
        report_ok(check->report, "devices", "%u ranks: %u here on %s, and %u to join as workers",
                  all, own, kind, all - own);
    return true;
}

static bool devices_plan(struct check *check)
{
    const troupe_options *options = check->options;
    struct placement named;
    struct error error;
    if (options->devices || !check->planned_bytes) {
        if (!placement_read_devices(&named, options->devices, &error))
            return report_fail(check->report, "devices", &error);
        check->on_cpu = placement_is_on_cpu(&named);
    }
    if (options->listen && !address_check(options->listen, "listen", &error))
        return report_fail(check->report, "listen", &error);
    if (!placement_count_ranks(&check->placement, options, &error))
        return report_fail(check->report, "devices", &error);
    uint32_t ranks = placement_all_ranks(&check->placement);
    report_ok(check->report, "devices", "a plan for %u %s%s", ranks,
              check->on_cpu ? "CPU rank" : "GPU", plural(ranks));
    return true;
}

static void port_check(struct check *check)
{
    const troupe_options *options = check->options;
    struct error error;
    int fd;
    if (address_listen(options->listen, !options->cluster_key, &fd, &error)) {
        close(fd);
        report_ok(check->report, "listen", "%s is free", options->listen);
        return;
    }
    if (error.status == TROUPE_INVALID) {
        cluster_key_explain(&error);
        report_fail(check->report, "listen", &error);
    } else {
        report_add(check->report, TROUPE_VERDICT_FAILURE, "listen",
                   "%s. Give --listen a free port, at an address of this host", error.message);
    }
}

static void tokenizer_check(struct check *check)
{
    const troupe_options *options = check->options;
    if (!check->has_weights && !file_exists(options->model, "tokenizer.json"))
        return;
    struct error error;
    struct codec *codec = codec_load(options, options_allocator(options), &error);
    if (!codec) {
        report_fail(check->report, "tokenizer", &error);
        return;
    }
    report_ok(check->report, "tokenizer", "%u tokens, and %s chat template",
              codec_token_count(codec), codec_has_template(codec) ? "a" : "no");
    codec_free(codec);
}

static void model_report(const struct check *check)
{
    const struct program *program = model_program(check->model);
    struct heads_range heads = heads_range(program);
    char fewer_kv[24] = "";
    if (heads.least.kv < heads.most.kv)
        snprintf(fewer_kv, sizeof fewer_kv, "%u to ", heads.least.kv);
    char experts[64] = "";
    for (const struct op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_ROUTE)
            snprintf(experts, sizeof experts, ". A token picks %u of %u experts", op->routing.picks,
                     op->routing.experts);
    }
    report_ok(check->report, "model", "%s with %u layer%s, %u head%s and %s%u KV head%s%s",
              model_config(check->model)->architecture, program->kv_layer_count,
              plural(program->kv_layer_count), heads.most.query, plural(heads.most.query), fewer_kv,
              heads.most.kv, plural(heads.most.kv), experts);
}

static bool model_check(struct check *check)
{
    const troupe_options *options = check->options;
    struct error absence = {0};
    struct error error;
    check->has_weights =
        !options->random_weights &&
        model_files_weights_check(options->model, options_allocator(options), &absence);
    check->model = model_open(options->model, options->config_overrides_json, !check->has_weights,
                              options_allocator(options), &error);
    if (!check->model)
        return report_fail(check->report, "model", &error);
    model_report(check);

    /* Whether a model fits is worth knowing before it is downloaded. */
    if (check->has_weights)
        report_ok(check->report, "weights", "every tensor is there, in the right shape");
    else if (!options->random_weights && absence.status == TROUPE_NOT_FOUND)
        report_warn(check->report, "weights", "sizes are from config.json: %s", absence.message);
    else if (!options->random_weights)
        report_fail(check->report, "weights", &absence);
    tokenizer_check(check);
    return true;
}

static bool quantization_check(struct check *check)
{
    struct error error;
    if (options_round_to_fp8(check->options) && !model_round_to_fp8(check->model, &error))
        return report_fail(check->report, "quantization", &error);
    enum packing packing = model_packing(check->model);
    bool kv_is_fp8 = options_kv_is_fp8(check->options);
    if (packing != PACKING_NONE || kv_is_fp8)
        report_ok(check->report, "quantization", "%s weights%s",
                  packing == PACKING_NONE ? "unquantized" : packing_name(packing),
                  kv_is_fp8 ? ", and a KV cache in fp8" : "");
    return true;
}

static bool shards_check(struct check *check)
{
    const struct program *program = model_program(check->model);
    uint32_t ranks = check->placement.ranks;
    struct error error;
    if (!shard_check(program, ranks, &error))
        return report_fail(check->report, "slices", &error);
    struct heads_spread heads = heads_spread(program, ranks);
    if (heads.least < heads.most)
        report_warn(check->report, "slices",
                    "ranks take from %u to %u heads, and the largest sets the pace. A count that "
                    "divides the KV heads is even",
                    heads.least, heads.most);
    else if (ranks > 1)
        report_ok(check->report, "slices", "each of %u ranks takes %u head%s", ranks, heads.most,
                  plural(heads.most));
    return true;
}

static void checks_run(struct check *check, bool is_plan)
{
    const troupe_options *options = check->options;
    check_build(check);
    if (!settings_check(check))
        return;
    bool is_placed = is_plan ? devices_plan(check) : devices_check(check);
    if (!is_plan) {
        check_installed_files(check);
        check_shared_memory(check);
    }
    if (!is_plan && is_placed && options->listen)
        port_check(check);
    if (options->model && model_check(check) && quantization_check(check) && is_placed &&
        shards_check(check))
        check_memory(check);
    if (is_placed && check->placement.device_count > 1 && check->placement.ranks > 1 &&
        !check->is_cancelled)
        check_collective(check);
}

static bool report_write(struct check *check, bool is_plan, struct error *error)
{
    check->report = report_new(options_allocator(check->options));
    if (!check->report)
        return error_no_memory(error);
    checks_run(check, is_plan);
    model_close(check->model);
    if (!check->is_cancelled && !check->report->arena.failed)
        return true;
    troupe_report_release(&check->report->shown);
    return check->is_cancelled ? error_set(error, TROUPE_CANCELLED, "checking was cancelled")
                               : error_no_memory(error);
}

static troupe_status check_call(const troupe_options *options, const uint64_t *planned_bytes,
                                troupe_report **report, troupe_error **error)
{
    if (!report)
        return outcome_report_null("report", error);
    struct error cause;
    troupe_options read;
    struct check check = {.options = &read, .planned_bytes = planned_bytes ? *planned_bytes : 0};
    fenv_t mode = float_mode_enter();
    bool is_written = sized_read_check_options(&read, options, &cause) &&
                      report_write(&check, planned_bytes, &cause);
    float_mode_leave(&mode);
    *report = is_written ? &check.report->shown : NULL;
    return outcome_report(is_written, &cause, options_allocator(&read), error);
}

troupe_status troupe_check(const troupe_options *options, troupe_report **report,
                           troupe_error **error)
{
    return check_call(options, NULL, report, error);
}

troupe_status troupe_check_plan(const troupe_options *options, uint64_t device_bytes,
                                troupe_report **report, troupe_error **error)
{
    return check_call(options, &device_bytes, report, error);
}
