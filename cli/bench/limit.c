/* Prefill is bound by its arithmetic. A decode step is bound by reading the weights or by
 * multiplying with them, whichever is slower, and must then read each sequence's KV. */
#include "cli/bench/limit.h"

#include <math.h>
#include <sys/param.h>

static double prompt_flops(double tokens, const troupe_info *info)
{
    double attended = tokens * (tokens + 1) / 2;
    return tokens * (double)info->token_flops + attended * (double)info->attention_flops +
           (double)info->logits_flops;
}

static double step_s(double batch, double context, const troupe_info *info,
                     const troupe_ceilings *ceilings)
{
    double read_s = (double)info->step_weight_bytes / ceilings->read_bytes_per_s;
    double multiply_s =
        batch * (double)(info->token_flops + info->logits_flops) / ceilings->flops_per_s;
    double kv_s = batch * context * (double)info->kv_token_bytes / ceilings->read_bytes_per_s;
    return fmax(read_s, multiply_s) + kv_s;
}

/* The requests run in waves, each as wide as it is allowed to be. */
static double decode_s(const struct workload *workload, const troupe_info *info,
                       const troupe_ceilings *ceilings)
{
    uint32_t batch = MIN(info->max_batch, info->max_queue);
    if (workload->concurrency)
        batch = MIN(batch, workload->concurrency);
    uint32_t waves = workload->requests / batch;
    uint32_t rest = workload->requests % batch;
    double mean_context = workload->input_tokens + workload->output_tokens / 2.0;
    double each_token_s = waves * step_s(batch, mean_context, info, ceilings) +
                          (rest ? step_s(rest, mean_context, info, ceilings) : 0);
    return (workload->output_tokens - 1) * each_token_s;
}

struct limit limit_of(const struct workload *workload, const troupe_info *info,
                      const troupe_ceilings *ceilings)
{
    double requests = workload->requests;
    double prefill = requests * prompt_flops(workload->input_tokens, info) / ceilings->flops_per_s;
    /* With timed arrivals, it is chance that sets the batch and the duration. */
    double decode = workload->rate_per_s > 0 ? NAN : decode_s(workload, info, ceilings);
    return (struct limit){
        .prefill = requests * workload->input_tokens / prefill,
        .decode = requests * (workload->output_tokens - 1) / decode,
        .output = requests * workload->output_tokens / (prefill + decode),
    };
}
