/* Starts the local ranks on a random model that is as wide as the user's and otherwise tiny.
 * Opening it checks an all-reduce of known values, and nearly all the time of its steps is
 * all-reduces. */
#include "engine/check/collective.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/limits.h"
#include "model/shard.h"
#include "runtime/clock.h"
#include "runtime/file.h"
#include "runtime/integer.h"

enum {
    TRIAL_LAYERS = 4,
    TRIAL_COLLECTIVES = 2 * TRIAL_LAYERS + 2, /* in each step */
    TRIAL_STEPS = 16,
    TRIAL_DEFAULT_WIDTH = 4096,
    TRIAL_LARGE_SUM_VALUES = 1 << 20,
    TRIAL_TIMEOUT_S = 60,
};

/* In one step of the user's model. 0 if there is no model, or it cannot be sharded. */
static uint32_t collectives_count(const struct check *check)
{
    struct program shard;
    if (!check->model || !shard_make(&shard, model_program(check->model), 0, check->placement.ranks,
                                     &check->report->arena, &(struct error){0}))
        return 0;
    uint32_t count = 0;
    for (const struct op *op = shard.ops; op < shard.ops + shard.op_count; op++)
        count += op->kind == OP_ALL_REDUCE || op->kind == OP_ALL_GATHER;
    return count;
}

static uint32_t trial_width(const struct check *check)
{
    return check->model ? model_config(check->model)->shape.hidden : TRIAL_DEFAULT_WIDTH;
}

/* With workers to come, the ranks here are tried as one group. */
static uint32_t trial_replicas(const struct check *check)
{
    const struct placement *placement = &check->placement;
    return placement->device_count == placement_all_ranks(placement) ? placement->replicas : 1;
}

static bool config_write(const struct check *check, const char *path, struct error *error)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return error_errno(error, errno, "cannot write %s", path);
    uint32_t ranks = check->placement.device_count;
    fprintf(file,
            "{\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\", "
            "\"dtype\": \"float32\", \"num_hidden_layers\": %d, \"hidden_size\": %u, "
            "\"num_attention_heads\": %u, \"head_dim\": 2, \"intermediate_size\": %u, "
            "\"vocab_size\": %u, \"max_position_embeddings\": %d}",
            TRIAL_LAYERS, trial_width(check), ranks, ranks, ranks, 2 * TRIAL_STEPS);
    return fclose(file) == 0 || error_errno(error, errno, "cannot write %s", path);
}

static troupe_status steps_time(troupe_engine *engine, uint64_t *duration_ns, troupe_error **error)
{
    troupe_request request = {
        .size = sizeof request,
        .prompt_tokens = &(int32_t){0},
        .prompt_token_count = 1,
        .max_tokens = TRIAL_STEPS,
        .ignore_eos = true,
    };
    troupe_result *result;
    uint64_t start_ns = clock_now_ns();
    troupe_status status = troupe_generate(engine, &request, &result, error);
    *duration_ns = clock_now_ns() - start_ns;
    troupe_result_release(result);
    return status;
}

static void time_report(const struct check *check, const troupe_info *info, uint64_t duration_ns)
{
    unsigned sum_us = duration_ns / 1000 / TRIAL_STEPS / TRIAL_COLLECTIVES;
    uint32_t collectives = collectives_count(check);
    char step[64] = "";
    if (collectives)
        snprintf(step, sizeof step, ". A step of this model has %u", collectives);
    report_ok(
        check->report, "collective",
        "%u child processes sum correctly through %s, in about %u microseconds for %u values%s",
        info->ranks, strcmp(info->collective, "nccl") == 0 ? "NCCL" : "the host", sum_us,
        trial_width(check), step);
}

/* Its warnings are the transports that failed, and the setting that was needed. They come from the
 * coordinator's thread, while this one waits. */
static void warning_note(void *check, troupe_log_level level, const char *message)
{
    if (level == TROUPE_LOG_WARNING)
        report_warn(((struct check *)check)->report, "transport", "%s", message);
}

static void trial_run(struct check *check, const char *folder)
{
    const troupe_options *asked = check->options;
    troupe_options options = {
        .size = sizeof options,
        .model = folder,
        .random_weights = true,
        .max_batch = 1,
        .step_tokens =
            MIN(divide_up(TRIAL_LARGE_SUM_VALUES, trial_width(check)), LIMITS_MAX_STEP_TOKENS),
        .replicas = trial_replicas(check),
        .devices = asked->devices,
        .kernels = asked->kernels,
        .threads = asked->threads,
        .collective = asked->collective,
        .allocator = asked->allocator,
        .log = warning_note,
        .progress = check_progress,
        .callback_context = check,
        .join_timeout_s = asked->join_timeout_s > 0 ? asked->join_timeout_s : TRIAL_TIMEOUT_S,
        .step_timeout_s = asked->step_timeout_s > 0 ? asked->step_timeout_s : TRIAL_TIMEOUT_S,
        .rank_timeout_s = asked->rank_timeout_s,
        .recovery_window_s = -1,
    };
    troupe_engine *engine;
    troupe_error *error;
    uint64_t duration_ns;
    if (troupe_open(&options, &engine, &error) == TROUPE_OK &&
        steps_time(engine, &duration_ns, &error) == TROUPE_OK)
        time_report(check, troupe_engine_info(engine), duration_ns);
    else
        report_add(check->report, TROUPE_VERDICT_FAILURE, "collective", "%s", error->message);
    troupe_error_release(error);
    troupe_close(engine);
}

/* Children read their model from a folder, so even this one needs a folder. */
static bool trial_run_in_folder(struct check *check, struct error *error)
{
    const char *parent = secure_getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    struct path folder;
    if (!path_join(&folder, parent, "troupe-check-XXXXXX", error))
        return false;
    if (!mkdtemp(folder.text))
        return error_errno(error, errno, "cannot make a folder in %s", parent);
    struct path config = {""};
    bool is_written = path_join(&config, folder.text, "config.json", error) &&
                      config_write(check, config.text, error);
    if (is_written)
        trial_run(check, folder.text);
    unlink(config.text);
    rmdir(folder.text);
    return is_written;
}

void check_collective(struct check *check)
{
    struct error error;
    if (!trial_run_in_folder(check, &error))
        report_warn(check->report, "collective", "not tried: %s. Set TMPDIR to a writable folder",
                    error.message);
}
