/* Every option's default, and what follows from it. options_check.c has their ranges. */
#include "engine/options.h"

#include <math.h>
#include <stdio.h>

#include "kernels/backend.h"
#include "model/shard.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    DEFAULT_BLOCK_SIZE = 16,
    DEFAULT_MAX_QUEUE = 4096,
    /* Enough tokens for the matrix products to run at their peak; more would only delay streams. */
    DEFAULT_CPU_STEP_TOKENS = 512,
    DEFAULT_GPU_STEP_TOKENS = 4096,
    DEFAULT_CPU_MAX_BATCH = 64,
    DEFAULT_GPU_MAX_BATCH = 256,
    /* Rows of logits beyond one for each sequence, which a step has for prompt logprobs. */
    SCORE_SAMPLES = 64,
    /* Roughly the rows that a device multiplies in the time that it takes to read the weights. */
    CPU_STEP_COST_ROWS = 3,
    GPU_STEP_COST_ROWS = 128,

    DEFAULT_JOIN_TIMEOUT_S = 600,
    DEFAULT_RECOVERY_WINDOW_S = 60,
    DEFAULT_RANK_TIMEOUT_S = 10,
    DEFAULT_CPU_STEP_TIMEOUT_S = 900,
    DEFAULT_GPU_STEP_TIMEOUT_S = 60,
};

static const struct {
    const char *name;
    enum dtype dtype;
} dtypes[] = {
    {"bfloat16", DTYPE_BFLOAT16}, {"float16", DTYPE_FLOAT16}, {"half", DTYPE_FLOAT16},
    {"float32", DTYPE_FLOAT32},   {"float", DTYPE_FLOAT32},
};

bool options_dtype(const troupe_options *options, enum dtype *dtype)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (option_is(options->dtype, dtypes[i].name)) {
            *dtype = dtypes[i].dtype;
            return true;
        }
    }
    return false;
}

bool options_round_to_fp8(const troupe_options *options)
{
    return option_is(options->quantize, "fp8");
}

bool options_kv_is_fp8(const troupe_options *options)
{
    return option_is(options->kv_dtype, "fp8");
}

static uint32_t or_default(uint32_t value, uint32_t fallback)
{
    return value ? value : fallback;
}

bool options_resolve_limits(struct limits *limits, const troupe_options *options,
                            const struct model *model, bool on_cpu, struct error *error)
{
    const struct model_config *config = model_config(model);
    if (options->max_context > config->max_context)
        return error_invalid(error, "max_context",
                             "--max-context is %u, but this model's context ends at %u",
                             options->max_context, config->max_context);
    uint32_t batch =
        or_default(options->max_batch, on_cpu ? DEFAULT_CPU_MAX_BATCH : DEFAULT_GPU_MAX_BATCH);
    uint32_t tokens = on_cpu ? DEFAULT_CPU_STEP_TOKENS : DEFAULT_GPU_STEP_TOKENS;
    tokens = or_default(options->step_tokens, MAX(tokens, batch));
    batch = MIN(batch, tokens);
    limits->device = (struct device_limits){
        .block_size = or_default(options->block_size, DEFAULT_BLOCK_SIZE),
        .max_context = or_default(options->max_context, config->default_context),
        .max_batch = batch,
        .step_tokens = tokens,
        .max_samples = batch + SCORE_SAMPLES,
        .max_biases = batch * LIMITS_MAX_BIASES,
        .mask_words = divide_up(config->shape.vocabulary, 32),
    };
    limits->max_drafts = options->speculate;
    limits->step_cost_rows = on_cpu ? CPU_STEP_COST_ROWS : GPU_STEP_COST_ROWS;
    limits->max_queue = or_default(options->max_queue, DEFAULT_MAX_QUEUE);
    limits->prefix_cache = !options->no_prefix_cache;
    limits->context_remedy = limits->device.max_context < config->max_context
                                 ? "Shorten it, or raise --max-context."
                                 : "Shorten it: that is the model's own limit.";
    return shard_caches(&limits->device.caches, model_program(model), limits->ranks, error);
}

bool options_fit_context(struct limits *limits, const troupe_options *options, struct error *error)
{
    struct cache_layout layout = limits_cache_layout(&limits->device);
    uint32_t pool_tokens = cache_layout_longest_context(&layout, limits_pool_blocks(limits),
                                                        limits->device.max_context);
    if (pool_tokens == limits->device.max_context)
        return true;
    if (options->max_context) {
        error_format(error, TROUPE_NO_MEMORY, "max_context",
                     "--max-context is %u, but the KV pool holds %u tokens. Lower it, or enlarge "
                     "the pool with --kv-memory, --kv-blocks or --memory-fraction.",
                     options->max_context, pool_tokens);
        return false;
    }
    limits->device.max_context = pool_tokens;
    limits->context_remedy = "Shorten it, or enlarge the KV pool with --kv-memory, --kv-blocks or "
                             "--memory-fraction.";
    return true;
}

struct rope_warning options_rope_warning(const struct model_config *model, uint32_t context)
{
    struct rope_warning warning = {""};
    if (model->has_dynamic_rope)
        snprintf(warning.text, sizeof warning.text,
                 "dynamic RoPE scaling is served up to its unscaled length, %u tokens. Beyond that "
                 "it changes with a sequence's length, which no KV cache can hold exactly",
                 model->max_context);
    else if (context <= model->default_context && model->default_context < model->max_context)
        snprintf(warning.text, sizeof warning.text,
                 "LongRoPE is served with its short factors, up to %u tokens. A --max-context "
                 "above that, up to %u, selects its long factors for every request",
                 model->default_context, model->max_context);
    return warning;
}

static uint64_t time_ns(double value_s, double default_s)
{
    return value_s < 0 ? 0 : (uint64_t)((value_s > 0 ? value_s : default_s) * NS_PER_S);
}

struct rank_config options_rank_config(const troupe_options *options,
                                       const struct model_config *model,
                                       const struct device_limits *limits, uint32_t ranks)
{
    enum dtype dtype = model->dtype;
    bool dtype_is_auto = !options_dtype(options, &dtype);
    struct rank_config rank_config = {
        .limits = *limits,
        .ranks = ranks,
        .drawable_tokens = model->shape.vocabulary,
        .dtype = dtype,
        .dtype_is_auto = dtype_is_auto,
        .rounds_to_fp8 = options_round_to_fp8(options),
        .kv_is_fp8 = options_kv_is_fp8(options),
        .transport = TRANSPORT_HOST,
        .ranks_per_device = 1,
        .threads = options->threads,
        .kv_blocks = options->kv_blocks,
        .kv_bytes = options->kv_bytes,
        .swap_bytes = options->swap_bytes,
        .memory_fraction = options->memory_fraction,
    };
    snprintf(rank_config.kernels, sizeof rank_config.kernels, "%s",
             options->kernels ? options->kernels : "auto");
    return rank_config;
}

uint32_t options_thread_share(const troupe_options *options, uint32_t local_ranks)
{
    uint32_t share = backend_cpu_count() / (local_ranks ? local_ranks : 1);
    return options->threads ? options->threads : MAX(share, 1);
}

struct timeouts options_timeouts(const troupe_options *options, bool on_cpu)
{
    return (struct timeouts){
        .join_ns = time_ns(options->join_timeout_s, DEFAULT_JOIN_TIMEOUT_S),
        .recovery_ns = time_ns(options->recovery_window_s, DEFAULT_RECOVERY_WINDOW_S),
        .step_ns = time_ns(options->step_timeout_s,
                           on_cpu ? DEFAULT_CPU_STEP_TIMEOUT_S : DEFAULT_GPU_STEP_TIMEOUT_S),
    };
}

struct transports options_transports(const troupe_options *options, bool on_cpu)
{
    if (on_cpu || option_is(options->collective, "host"))
        return (struct transports){TRANSPORT_HOST, TRANSPORT_HOST};
    return (struct transports){TRANSPORT_NCCL, option_is(options->collective, "nccl")
                                                   ? TRANSPORT_NCCL_SOCKETS
                                                   : TRANSPORT_HOST};
}

uint64_t options_silence_ns(const troupe_options *options)
{
    return time_ns(options->rank_timeout_s, DEFAULT_RANK_TIMEOUT_S);
}

struct resume_costs options_resume_costs(const troupe_options *options, const struct model *model,
                                         const struct device_info *device)
{
    double parameters = (double)model_size(model, device).step_parameters;
    struct resume_costs costs = {
        .swap_per_token = 2 * (double)device->kv_token_bytes / device->swap_bytes_per_s,
        .recompute_per_token = 2 * parameters / device->flops_per_s,
        .recompute_per_token_pair = (double)model_flops(model).attention / 2 / device->flops_per_s,
    };
    if (!option_is_auto(options->preempt))
        costs.swap_per_token = option_is(options->preempt, "swap") ? 0 : INFINITY;
    return costs;
}
