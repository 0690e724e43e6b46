/* Every option's range, checked before a file is opened. */
#include "actors/remote/wire/handshake.h"
#include "engine/options.h"
#include "runtime/integer.h"

enum {
    MAX_TIMEOUT_S = 1000000,
};

static bool words_check(const troupe_options *options, struct error *error)
{
    enum dtype dtype;
    if (!option_is_auto(options->dtype) && !options_dtype(options, &dtype))
        return error_invalid(error, "dtype",
                             "--dtype is \"%s\"; it must be auto, bfloat16, float16 or float32",
                             options->dtype);
    const char *quantize = options->quantize;
    if (quantize && !option_is(quantize, "none") && !option_is(quantize, "fp8"))
        return error_invalid(error, "quantize",
                             "--quantize is \"%s\"; it must be none or fp8. A quantized "
                             "checkpoint needs no option",
                             quantize);
    if (!option_is_auto(options->kv_dtype) && !option_is(options->kv_dtype, "fp8"))
        return error_invalid(error, "kv_dtype", "--kv-dtype is \"%s\"; it must be auto or fp8",
                             options->kv_dtype);
    const char *preempt = options->preempt;
    if (!option_is_auto(preempt) && !option_is(preempt, "recompute") && !option_is(preempt, "swap"))
        return error_invalid(error, "preempt",
                             "--preempt is \"%s\"; it must be auto, recompute or swap", preempt);
    if (option_is(preempt, "swap") && options->swap_bytes == 0)
        return error_invalid(error, "preempt", "--preempt swap needs --swap-memory");
    const char *collective = options->collective;
    if (!option_is_auto(collective) && !option_is(collective, "nccl") &&
        !option_is(collective, "host"))
        return error_invalid(error, "collective",
                             "--collective is \"%s\"; it must be auto, nccl or host", collective);
    if (options->cluster_key && strlen(options->cluster_key) < CLUSTER_KEY_MIN_BYTES)
        return error_invalid(error, "cluster_key",
                             "the cluster key must have %d bytes or more. Make one with `openssl "
                             "rand -hex 32`",
                             CLUSTER_KEY_MIN_BYTES);
    return true;
}

static bool times_check(const troupe_options *options, struct error *error)
{
    const struct {
        const char *field;
        const char *flag;
        double value_s;
    } times[] = {
        {"join_timeout_s", "--join-timeout", options->join_timeout_s},
        {"recovery_window_s", "--recovery-window",
         options->recovery_window_s < 0 ? 0 : options->recovery_window_s},
        {"rank_timeout_s", "--rank-timeout", options->rank_timeout_s},
        {"step_timeout_s", "--step-timeout", options->step_timeout_s},
    };
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        double value_s = times[i].value_s;
        if (value_s != 0 && !(value_s >= 0.1 && value_s <= MAX_TIMEOUT_S))
            return error_invalid(error, times[i].field, "%s must be from 0.1 to %d seconds",
                                 times[i].flag, MAX_TIMEOUT_S);
    }
    return true;
}

bool options_check(const troupe_options *options, struct error *error)
{
    const struct {
        const char *field;
        const char *flag;
        uint32_t value;
        uint32_t max;
    } counts[] = {
        {"max_batch", "--max-batch", options->max_batch, LIMITS_MAX_BATCH},
        {"step_tokens", "--step-tokens", options->step_tokens, LIMITS_MAX_STEP_TOKENS},
        {"max_queue", "--max-queue", options->max_queue, 1 << 20},
        {"speculate", "--speculate", options->speculate, PLAN_MAX_DRAFTS},
        {"threads", "--threads", options->threads, 1024},
        {"tensor_parallel", "--tensor-parallel", options->tensor_parallel, ENGINE_MAX_RANKS},
        {"replicas", "--replicas", options->replicas, ENGINE_MAX_RANKS},
        {"rank", "--rank", options->rank, ENGINE_MAX_RANKS - 1},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (counts[i].value > counts[i].max)
            return error_invalid(error, counts[i].field, "%s is %u; the most is %u", counts[i].flag,
                                 counts[i].value, counts[i].max);
    }
    uint32_t size = options->block_size;
    if (size && !limits_block_size_is_valid(size))
        return error_invalid(error, "block_size",
                             "--block-size is %u; it must be a power of two from 4 to 256", size);
    if (options->max_context == 1)
        return error_invalid(error, "max_context",
                             "--max-context must be at least 2: a prompt, and an answer");
    if (!(options->memory_fraction >= 0 && options->memory_fraction <= 1))
        return error_invalid(error, "memory_fraction", "--memory-fraction must be from 0 to 1");
    if (options->kv_blocks && options->kv_bytes)
        return error_invalid(error, "kv_bytes", "give --kv-blocks or --kv-memory, not both");
    return words_check(options, error) && times_check(options, error);
}
