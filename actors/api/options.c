/* Every option's range and default. */
#include "actors/api/options.h"

#include <math.h>
#include <string.h>

#include "runtime/integer.h"

enum {
    DEFAULT_BLOCK_SIZE = 16,
    DEFAULT_MAX_QUEUE = 4096,
    /* Enough tokens for the matrix products to run at their peak; more would only delay streams. */
    DEFAULT_CPU_STEP_TOKENS = 512,
    DEFAULT_GPU_STEP_TOKENS = 4096,
    DEFAULT_CPU_MAX_BATCH = 64,
    DEFAULT_GPU_MAX_BATCH = 256,
    /* Rows of logits beyond one for each sequence: the least slice in which a prompt is scored. */
    SCORE_SAMPLES = 64,
};

static const struct {
    const char *name;
    enum dtype dtype;
} dtypes[] = {
    {"bfloat16", DTYPE_BFLOAT16},
    {"float16", DTYPE_FLOAT16},
    {"half", DTYPE_FLOAT16},
    {"float32", DTYPE_FLOAT32},
};

static bool is(const char *value, const char *word)
{
    return value && strcmp(value, word) == 0;
}

static bool is_auto(const char *value)
{
    return !value || is(value, "auto");
}

bool options_dtype(const troupe_options *options, enum dtype *dtype)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (is(options->dtype, dtypes[i].name)) {
            *dtype = dtypes[i].dtype;
            return true;
        }
    }
    return false;
}

static bool words_check(const troupe_options *options, struct error *error)
{
    enum dtype dtype;
    if (!is_auto(options->dtype) && !options_dtype(options, &dtype))
        return error_invalid(error, "dtype",
                             "--dtype is \"%s\"; it must be auto, bfloat16, float16 or float32",
                             options->dtype);
    const char *preempt = options->preempt;
    if (!is_auto(preempt) && !is(preempt, "recompute") && !is(preempt, "swap"))
        return error_invalid(error, "preempt",
                             "--preempt is \"%s\"; it must be auto, recompute or swap", preempt);
    if (is(preempt, "swap") && options->swap_bytes == 0)
        return error_invalid(error, "preempt", "--preempt swap needs --swap-memory");
    return true;
}

bool options_check(const troupe_options *options, struct error *error)
{
    const struct {
        const char *field;
        const char *flag;
        uint32_t value;
        uint32_t most;
    } counts[] = {
        {"max_batch", "--max-batch", options->max_batch, 4096},
        {"step_tokens", "--step-tokens", options->step_tokens, 65536},
        {"max_queue", "--max-queue", options->max_queue, 1 << 20},
        {"threads", "--threads", options->threads, 1024},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (counts[i].value > counts[i].most)
            return error_invalid(error, counts[i].field, "%s is %u; the most is %u", counts[i].flag,
                                 counts[i].value, counts[i].most);
    }
    uint32_t size = options->block_size;
    if (size && (size < 4 || size > 256 || size != power_of_two_at_least(size)))
        return error_invalid(error, "block_size",
                             "--block-size is %u; it must be a power of two from 4 to 256", size);
    if (options->max_context == 1)
        return error_invalid(error, "max_context",
                             "--max-context must be at least 2: a prompt, and an answer");
    if (!(options->memory_fraction >= 0 && options->memory_fraction <= 1))
        return error_invalid(error, "memory_fraction", "--memory-fraction must be from 0 to 1");
    if (options->kv_blocks && options->kv_bytes)
        return error_invalid(error, "kv_bytes", "give --kv-blocks or --kv-memory, not both");
    return words_check(options, error);
}

static uint32_t or_default(uint32_t value, uint32_t fallback)
{
    return value ? value : fallback;
}

bool options_resolve_limits(struct limits *limits, const troupe_options *options,
                            const struct model_config *model, bool on_cpu, struct error *error)
{
    if (options->max_context > model->max_context)
        return error_invalid(error, "max_context",
                             "--max-context is %u, but this model's context ends at %u",
                             options->max_context, model->max_context);
    uint32_t batch =
        or_default(options->max_batch, on_cpu ? DEFAULT_CPU_MAX_BATCH : DEFAULT_GPU_MAX_BATCH);
    uint32_t tokens = on_cpu ? DEFAULT_CPU_STEP_TOKENS : DEFAULT_GPU_STEP_TOKENS;
    tokens = or_default(options->step_tokens, MAX(tokens, batch));
    batch = MIN(batch, tokens);
    limits->step = (struct device_limits){
        .block_size = or_default(options->block_size, DEFAULT_BLOCK_SIZE),
        .max_context = or_default(options->max_context, model->max_context),
        .max_batch = batch,
        .step_tokens = tokens,
        .max_samples = batch + SCORE_SAMPLES,
        .max_biases = batch * LIMITS_MAX_BIASES,
    };
    limits->max_queue = or_default(options->max_queue, DEFAULT_MAX_QUEUE);
    limits->prefix_cache = !options->no_prefix_cache;
    limits->context_remedy = limits->step.max_context < model->max_context
                                 ? "Shorten it, or raise --max-context."
                                 : "Shorten it: that is the model's own limit.";
    return true;
}

bool options_fit_context(struct limits *limits, const troupe_options *options, struct error *error)
{
    if (limits_table_blocks(limits) <= limits->kv_blocks)
        return true;
    uint32_t pool_tokens = limits->kv_blocks * limits->step.block_size;
    if (options->max_context) {
        error_format(error, TROUPE_NO_MEMORY, "max_context",
                     "--max-context is %u, but the KV pool holds %u tokens. Lower it, or enlarge "
                     "the pool with --kv-memory, --kv-blocks or --memory-fraction.",
                     options->max_context, pool_tokens);
        return false;
    }
    limits->step.max_context = pool_tokens;
    limits->context_remedy = "Shorten it, or enlarge the KV pool with --kv-memory, --kv-blocks or "
                             "--memory-fraction.";
    return true;
}

struct resume_costs options_resume_costs(const troupe_options *options, const struct model *model,
                                         const struct device_info *device)
{
    const struct device_shape *shape = &model_config(model)->shape;
    double parameters = (double)model_size(model, device).step_parameters;
    double attention_width = (double)shape->layers * shape->heads * shape->head_size;
    struct resume_costs costs = {
        .swap_per_token = 2 * (double)device->kv_token_bytes / device->swap_bytes_per_s,
        .recompute_per_token = 2 * parameters / device->flops_per_s,
        .recompute_per_token_pair = 2 * attention_width / device->flops_per_s,
    };
    if (!is_auto(options->preempt))
        costs.swap_per_token = is(options->preempt, "swap") ? 0 : INFINITY;
    return costs;
}
