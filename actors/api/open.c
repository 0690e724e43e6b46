/* troupe_open: from a folder to a running engine, with the cheap checks before the slow work. */
#include <string.h>

#include "actors/api/engine.h"
#include "actors/api/options.h"
#include "actors/api/sized.h"
#include "actors/parcel.h"
#include "kernels/backend.h"
#include "memory/budget.h"
#include "runtime/byte_size.h"
#include "runtime/file.h"
#include "text/codec.h"

enum {
    SWAP_MAX_BLOCKS = 1 << 24,
};

struct opening {
    troupe_engine *engine;
    const troupe_options *options;
    const struct model_config *config;
    struct device *device;
    bool on_cpu;
    struct forward forward;
};

static bool model_read(struct opening *opening, struct error *error)
{
    troupe_engine *engine = opening->engine;
    const troupe_options *options = opening->options;
    engine->model = model_open(options->model, options->random_weights, &engine->allocator, error);
    if (!engine->model)
        return false;
    opening->config = model_config(engine->model);
    if (options->random_weights && !file_exists(options->model, "tokenizer.json"))
        return true;
    engine->tokenizer.codec = codec_load(options->model, &engine->allocator, error);
    return engine->tokenizer.codec != NULL;
}

static void vocabulary_fill(struct vocabulary *vocabulary, const struct model_config *config,
                            const struct codec *codec)
{
    _Static_assert(MODEL_MAX_END_TOKENS < COUNT_OF(vocabulary->end_tokens), "room for one more");
    *vocabulary = (struct vocabulary){.codec = codec, .size = config->shape.vocabulary};
    for (uint32_t i = 0; i < config->end_token_count; i++)
        vocabulary->end_tokens[vocabulary->end_token_count++] = config->end_tokens[i];
    int32_t end = codec ? codec_end_token(codec) : -1;
    if (end >= 0 && (uint32_t)end < vocabulary->size)
        vocabulary->end_tokens[vocabulary->end_token_count++] = end;
}

static void doorbell_wake(void *doorbell)
{
    doorbell_ring(doorbell);
}

static bool device_open(struct opening *opening, struct error *error)
{
    troupe_engine *engine = opening->engine;
    const troupe_options *options = opening->options;
    const struct codec *codec = engine->tokenizer.codec;
    uint32_t vocabulary = opening->config->shape.vocabulary;
    struct backend backend;
    if (!backend_find(&backend, options->devices, error) ||
        !options_resolve_limits(&engine->setting.limits, options, opening->config,
                                backend.ordinal == DEVICE_CPU, error))
        return false;

    struct device_config *config = arena_new(&engine->arena, 1, sizeof *config);
    const char *kernels = options->kernels ? options->kernels : "auto";
    kernels = arena_copy(&engine->arena, kernels, strlen(kernels));
    if (!config || !kernels)
        return error_no_memory(error);
    *config = (struct device_config){
        .ordinal = backend.ordinal,
        .shape = opening->config->shape,
        .limits = engine->setting.limits.step,
        .drawable_tokens = codec ? MIN(codec_token_count(codec), vocabulary) : vocabulary,
        .dtype = opening->config->dtype,
        .kernels = kernels,
        .threads = options->threads,
        .allocator = &engine->allocator,
        .log = engine->setting.log,
        .wake = doorbell_wake,
        .wake_context = &wiring_stage(&engine->wiring, ROLE_EXECUTOR)->doorbell,
    };
    config->dtype_is_auto = !options_dtype(options, &config->dtype);
    opening->on_cpu = backend.ordinal == DEVICE_CPU;
    engine->device_ops = backend.ops;
    engine->device_config = config;
    opening->device = backend.ops->open(config, error);
    engine->wiring.executors[0].device = opening->device;
    return opening->device != NULL;
}

static struct budget budget_now(const struct opening *opening)
{
    struct device_memory memory = opening->device->ops->memory(opening->device);
    return (struct budget){
        .device = opening->device->info.name,
        .is_host = opening->on_cpu,
        .fraction = opening->options->memory_fraction,
        .total_bytes = memory.total_bytes,
        .free_bytes = memory.free_bytes,
        .used_bytes = memory.used_bytes,
    };
}

static bool weights_load(struct opening *opening, struct error *error)
{
    struct model *model = opening->engine->model;
    struct budget budget = budget_now(opening);
    struct progress progress = {opening->options->progress, opening->options->callback_context};
    return budget_check_weights(&budget, model_size(model, &opening->device->info).bytes, error) &&
           model_load(model, opening->device, progress, &opening->forward, error);
}

static bool blocks_in(uint64_t bytes, uint64_t block_bytes, const char *field, const char *flag,
                      uint64_t *blocks, struct error *error)
{
    *blocks = bytes / block_bytes;
    return *blocks > 0 || bytes == 0 ||
           error_invalid(error, field, "%s is %s, but one KV block of this model takes %s", flag,
                         byte_size(bytes).text, byte_size(block_bytes).text);
}

static bool pool_allocate(struct opening *opening, struct error *error)
{
    const troupe_options *options = opening->options;
    struct device *device = opening->device;
    struct limits *limits = &opening->engine->setting.limits;
    struct budget budget = budget_now(opening);
    struct pool_wish wish = {
        .block_bytes = device->info.kv_token_bytes * limits->step.block_size,
        .context_blocks = limits_table_blocks(limits),
        .max_batch = limits->step.max_batch,
    };
    uint64_t swap_blocks;
    if (!blocks_in(options->kv_bytes, wish.block_bytes, "kv_bytes", "--kv-memory", &wish.blocks,
                   error) ||
        !blocks_in(options->swap_bytes, wish.block_bytes, "swap_bytes", "--swap-memory",
                   &swap_blocks, error))
        return false;
    wish.blocks += options->kv_blocks; /* at most one of the two is set */
    limits->swap_blocks = (uint32_t)MIN(swap_blocks, SWAP_MAX_BLOCKS);
    return budget_size_pool(&budget, &wish, &limits->kv_blocks, error) &&
           options_fit_context(limits, options, error) &&
           device->ops->kv_allocate(device, limits->kv_blocks, limits->swap_blocks, error);
}

static void info_fill(troupe_info *info, const struct opening *opening)
{
    const struct model_config *config = opening->config;
    const struct device_info *device = &opening->device->info;
    const struct setting *setting = &opening->engine->setting;
    const struct codec *codec = setting->vocabulary.codec;
    struct model_size size = model_size(opening->engine->model, device);
    struct model_flops flops = model_flops(opening->engine->model);
    *info = (troupe_info){
        .architecture = config->architecture,
        .device = device->name,
        .dtype =
            dtype_name(device->maps_weights && !opening->options->random_weights ? config->dtype
                                                                                 : device->dtype),
        .parameters = size.parameters,
        .weight_bytes = size.bytes,
        .step_weight_bytes = size.step_bytes,
        .kv_token_bytes = device->kv_token_bytes,
        .vocabulary = config->shape.vocabulary,
        .max_context = setting->limits.step.max_context,
        .max_batch = setting->limits.step.max_batch,
        .step_tokens = setting->limits.step.step_tokens,
        .max_queue = setting->limits.max_queue,
        .block_size = setting->limits.step.block_size,
        .kv_blocks = setting->limits.kv_blocks,
        .swap_blocks = setting->limits.swap_blocks,
        .has_chat_template = codec && codec_has_template(codec),
        .temperature = config->temperature,
        .top_k = config->top_k,
        .top_p = config->top_p,
        .min_p = config->min_p,
        .repetition_penalty = config->repetition_penalty,
        .device_bytes = budget_now(opening).used_bytes,
        .token_flops = flops.token,
        .attention_flops = flops.attention,
        .logits_flops = flops.logits,
    };
}

static bool engine_fill(troupe_engine *engine, const troupe_options *options, struct error *error)
{
    struct opening opening = {.engine = engine, .options = options};
    engine->setting.log = (struct log){options->log, options->callback_context};
    if (!model_read(&opening, error))
        return false;
    if (options->trace_path) {
        engine->trace = trace_open(options->trace_path, &engine->arena, error);
        if (!engine->trace)
            return false;
    }
    if (!device_open(&opening, error) || !weights_load(&opening, error) ||
        !pool_allocate(&opening, error) ||
        !opening.device->ops->warm_up(opening.device, opening.forward, error))
        return false;
    vocabulary_fill(&engine->setting.vocabulary, opening.config, engine->tokenizer.codec);
    engine->setting.costs = options_resume_costs(options, engine->model, &opening.device->info);
    info_fill(&engine->info, &opening);
    return true;
}

static bool engine_open(const troupe_options *options, troupe_engine **out, struct error *error)
{
    troupe_engine *engine = engine_new(options_allocator(options), 1, true);
    if (!engine)
        return error_no_memory(error);
    if (!engine_fill(engine, options, error) || !engine_connect(engine, error) ||
        !wiring_start(&engine->wiring, error)) {
        troupe_close(engine);
        return false;
    }
    const troupe_info *info = &engine->info;
    uint64_t pool_bytes = info->kv_token_bytes * info->block_size * info->kv_blocks;
    log_write(&engine->setting.log, TROUPE_LOG_INFO, "%s on %s, %s, context %u, KV pool %s",
              info->architecture, info->device, info->dtype, info->max_context,
              byte_size(pool_bytes).text);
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
    bool opened = sized_read_options(&read, options, &cause) && options_check(&read, &cause) &&
                  engine_open(&read, engine, &cause);
    return outcome_report(opened, &cause, options_allocator(&read), error);
}
