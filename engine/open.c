/* troupe_open: from a folder to a running engine, with the cheap checks before the slow work. */
#include <stdio.h>
#include <string.h>

#include "engine/info.h"
#include "engine/options.h"
#include "engine/shutdown.h"
#include "engine/sized.h"
#include "engine/startup.h"
#include "runtime/byte_size.h"
#include "runtime/file.h"
#include "runtime/float_mode.h"
#include "runtime/host_buffer.h"
#include "text/codec.h"

static bool model_read(troupe_engine *engine, const troupe_options *options, struct error *error)
{
    engine->model = model_open(options->model, options->config_overrides_json,
                               options->random_weights, &engine->allocator, error);
    if (!engine->model ||
        (options_round_to_fp8(options) && !model_round_to_fp8(engine->model, error)))
        return false;
    if (options->random_weights && !file_exists(options->model, "tokenizer.json"))
        return true;
    engine->tokenizer.codec = codec_load(options, &engine->allocator, error);
    return model_check_folder(engine->model, error) && engine->tokenizer.codec;
}

static void vocabulary_fill(struct vocabulary *vocabulary, const struct model_config *model,
                            const struct codec *codec)
{
    _Static_assert(MODEL_MAX_END_TOKENS < COUNT_OF(vocabulary->end_tokens), "room for one more");
    *vocabulary = (struct vocabulary){.codec = codec, .size = model->shape.vocabulary};
    for (uint32_t i = 0; i < model->end_token_count; i++)
        vocabulary->end_tokens[vocabulary->end_token_count++] = model->end_tokens[i];
    int32_t end = codec ? codec_end_token(codec) : -1;
    if (end >= 0 && (uint32_t)end < vocabulary->size)
        vocabulary->end_tokens[vocabulary->end_token_count++] = end;
}

static bool config_fill(troupe_engine *engine, const troupe_options *options,
                        const struct placement *placement, struct error *error)
{
    struct actor_config *config = &engine->config;
    const struct model_config *model = model_config(engine->model);
    bool on_cpu = placement_is_on_cpu(placement);
    vocabulary_fill(&config->vocabulary, model, engine->tokenizer.codec);
    config->timeouts = options_timeouts(options, on_cpu);
    config->transports = options_transports(options, on_cpu);
    if (!placement->is_linked)
        config->timeouts.recovery_ns = 0;
    if (options->trace_path) {
        engine->trace = trace_open(options->trace_path, &engine->arena, error);
        if (!engine->trace)
            return false;
    }
    return options_resolve_limits(&config->limits, options, engine->model, on_cpu, error);
}

static void dtype_announce(const troupe_engine *engine, const troupe_options *options,
                           const struct device_info *device)
{
    enum dtype wanted = model_config(engine->model)->dtype;
    options_dtype(options, &wanted);
    if (device->dtype != wanted)
        log_write(&engine->config.log, TROUPE_LOG_INFO, "%s has no %s, so the model runs in %s",
                  device->name, dtype_name(wanted), dtype_name(device->dtype));
}

static bool engine_fill(troupe_engine *engine, const troupe_options *options,
                        const struct placement *placement, struct error *error)
{
    engine->config.log = (struct log){options->log, options->callback_context};
    if (!model_read(engine, options, error) || !config_fill(engine, options, placement, error) ||
        !engine_connect(engine, error))
        return false;
    const struct rank_report *report = ranks_startup(engine, options, placement, error);
    if (!report)
        return false;
    engine->config.costs = options_resume_costs(options, engine->model, &report->device);
    dtype_announce(engine, options, &report->device);
    return info_fill(engine, options, report, error) && engine_allocate(engine, error);
}

static void engine_announce(const troupe_engine *engine)
{
    const troupe_info *info = &engine->info;
    uint64_t pool_bytes = info->kv_token_bytes * info->block_size * info->kv_blocks;
    char ranks[64] = "";
    if (info->replicas > 1)
        snprintf(ranks, sizeof ranks, "%u replicas of %u rank%s, the first on ", info->replicas,
                 info->ranks, info->ranks > 1 ? "s" : "");
    else if (info->ranks > 1)
        snprintf(ranks, sizeof ranks, "%u ranks, the first on ", info->ranks);
    char weights[32] = "";
    if (model_packing(engine->model) != PACKING_NONE)
        snprintf(weights, sizeof weights, " with %s weights", info->quantization);
    log_write(&engine->config.log, TROUPE_LOG_INFO, "%s on %s%s, %s%s, context %u, KV pool %s%s",
              info->architecture, ranks, info->device, info->dtype, weights, info->max_context,
              byte_size(pool_bytes).text, strcmp(info->kv_dtype, "fp8") == 0 ? " in fp8" : "");
    struct rope_warning warning =
        options_rope_warning(model_config(engine->model), info->max_context);
    if (*warning.text)
        log_write(&engine->config.log, TROUPE_LOG_WARNING, "%s", warning.text);
}

static bool engine_open(const troupe_options *options, troupe_engine **out, struct error *error)
{
    struct placement placement;
    if (options->leader)
        return error_invalid(error, "leader", "--leader is for a worker. A leader takes --listen");
    if (!placement_make(&placement, options, error))
        return false;
    troupe_engine *engine =
        engine_new(options_allocator(options), placement.ranks, placement.replicas,
                   placement.is_linked ? THREAD_LAYOUT_REMOTE : THREAD_LAYOUT_LOCAL);
    if (!engine)
        return error_no_memory(error);
    if (!engine_fill(engine, options, &placement, error) || !wiring_start(&engine->wiring, error)) {
        engine_close(engine, error);
        return false;
    }
    engine_announce(engine);
    *out = engine;
    return true;
}

troupe_status troupe_open(const troupe_options *options, troupe_engine **engine,
                          troupe_error **error)
{
    if (!engine)
        return outcome_report_null("engine", error);
    *engine = NULL;
    struct error cause;
    troupe_options read;
    fenv_t mode = float_mode_enter();
    bool opened = sized_read_options(&read, options, &cause) && options_check(&read, &cause) &&
                  engine_open(&read, engine, &cause);
    float_mode_leave(&mode);
    return outcome_report(opened, &cause, options_allocator(&read), error);
}
