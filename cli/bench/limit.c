/* Products are bound by their arithmetic or by reading the weights, and attention by its arithmetic
 * or by reading the KV. The two never overlap, so their times add.
 * Always: only work that no schedule can avoid is counted, so that the limit is a true bound. */
#include "cli/bench/limit.h"

#include <math.h>
#include <sys/param.h>

/* The least time for each unit of work. */
struct costs {
    double token_s;   /* the layers' products for one token */
    double logits_s;  /* the output head for one token */
    double attend_s;  /* the arithmetic for one token that is attended to */
    double weights_s; /* reading the weights once */
    double kv_s;      /* reading one token's KV */
};

struct limit {
    const struct workload *workload;
    const troupe_info *info;
    struct costs costs;
    double batch; /* the most sequences in a step */
    double most_drafts;
    double accepted_drafts;
};

/* What is read from a cache takes no time. If it holds all the weights, it may hold the KV too. */
static struct costs costs_of(const troupe_info *info, const troupe_ceilings *ceilings)
{
    double product_flops_per_s = fmax(ceilings->flops_per_s, ceilings->fp8_flops_per_s);
    uint64_t uncached_bytes =
        info->step_weight_bytes - MIN(info->step_weight_bytes, ceilings->cache_bytes);
    return (struct costs){
        .token_s = (double)info->token_flops / product_flops_per_s,
        .logits_s = (double)info->logits_flops / product_flops_per_s,
        .attend_s = (double)info->attention_flops / ceilings->flops_per_s,
        .weights_s = (double)uncached_bytes / ceilings->read_bytes_per_s,
        .kv_s = uncached_bytes ? (double)info->kv_token_bytes / ceilings->read_bytes_per_s : 0,
    };
}

/* Of some tokens, how many took a step of their own. An accepted draft shares another's. */
static double undrafted(const struct limit *limit, double tokens)
{
    return fmax(tokens - limit->accepted_drafts, tokens / (1 + limit->most_drafts));
}

/* Only a prompt's last token needs the last layer and the head. */
static double prompt_products_s(const struct limit *limit)
{
    double earlier_share = 1 - 1.0 / limit->info->layers;
    return (1 + (limit->workload->input_tokens - 1) * earlier_share) * limit->costs.token_s +
           limit->costs.logits_s;
}

static double prompt_attention_s(const struct limit *limit)
{
    const troupe_info *info = limit->info;
    double tokens = limit->workload->input_tokens;
    double attended = fmin(tokens, info->windows[info->layers - 1]);
    for (uint32_t layer = 0; layer + 1 < info->layers; layer++) {
        double window = fmin(tokens, info->windows[layer]);
        attended += window * (window + 1) / 2 + (tokens - window) * window;
    }
    return attended / info->layers * limit->costs.attend_s;
}

static double decode_products_s(const struct limit *limit, double tokens)
{
    return tokens * (limit->costs.token_s + limit->costs.logits_s);
}

static double decode_weights_s(const struct limit *limit, double tokens)
{
    return undrafted(limit, tokens) / limit->batch * limit->costs.weights_s;
}

/* An accepted draft saves reading its context, which is at most the longest. */
static double decode_attention_s(const struct limit *limit, double attended)
{
    const struct workload *workload = limit->workload;
    double longest = attended_tokens(limit->info, workload->input_tokens + workload->output_tokens);
    double read =
        fmax(attended - limit->accepted_drafts * longest, attended / (1 + limit->most_drafts));
    return fmax(attended * limit->costs.attend_s, read * limit->costs.kv_s);
}

static double decode_s(const struct limit *limit, const struct work *work)
{
    double tokens = (double)work->output_tokens;
    return fmax(decode_products_s(limit, tokens), decode_weights_s(limit, tokens)) +
           decode_attention_s(limit, work->kv_tokens);
}

/* A step that multiplies a prompt can read the weights for other requests meanwhile. But the
 * request whose prompt ends last still has all its steps to come. */
static double whole_s(const struct limit *limit, double prompts, const struct work *whole)
{
    const struct workload *workload = limit->workload;
    double requests = workload->requests;
    double later_tokens = workload->output_tokens - 1;
    double prompts_s = prompts * prompt_products_s(limit);
    double multiplying_s = prompts_s + decode_products_s(limit, requests * later_tokens);
    double reading_s = decode_weights_s(limit, requests * workload->output_tokens);
    double last_request_s = prompts_s + undrafted(limit, later_tokens) * limit->costs.weights_s;
    double attended =
        whole->kv_tokens - requests * attended_tokens(limit->info, workload->input_tokens);
    return fmax(fmax(multiplying_s, reading_s), last_request_s) +
           prompts * prompt_attention_s(limit) + decode_attention_s(limit, attended);
}

struct shares shares_of(const struct session *session, const struct measurement *measured,
                        const troupe_ceilings *ceilings)
{
    const struct workload *workload = &session->settings->workload;
    const troupe_info *info = session->info;
    uint32_t at_once = workload->concurrency ? workload->concurrency : workload->requests;
    struct limit limit = {
        .workload = workload,
        .info = info,
        .costs = costs_of(info, ceilings),
        .batch = MIN(MIN(info->max_batch, info->max_queue), MIN(at_once, workload->requests)),
        .most_drafts = session->settings->options.speculate,
        .accepted_drafts = (double)measured->accepted_drafts,
    };
    struct shares shares = {NAN, NAN, NAN};
    if (isnan(ceilings->flops_per_s))
        return shares;
    double prompts =
        (double)(measured->prompt_tokens - measured->cached_tokens) / workload->input_tokens;
    shares.prefill =
        prompts * (prompt_products_s(&limit) + prompt_attention_s(&limit)) / measured->prefill_s;
    /* With timed arrivals, it is chance that sets the batch and the duration. */
    if (workload->rate_per_s > 0)
        return shares;
    if (measured->decode.output_tokens)
        shares.decode = decode_s(&limit, &measured->decode) / measured->decode.duration_s;
    shares.output = whole_s(&limit, prompts, &measured->whole) / measured->whole.duration_s;
    return shares;
}
