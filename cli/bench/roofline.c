/* A roofline model of a run. Matrix products are limited by arithmetic or by reading the weights,
 * and attention by arithmetic or by reading the KV. Products and attention never overlap, so their
 * times add.
 * Always: only work that no schedule can avoid is counted, so the result is a true bound. */
#include "cli/bench/roofline.h"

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

struct roofline {
    const struct workload *workload;
    const troupe_info *info;
    struct costs costs;
    double batch; /* the most sequences in a step */
    double max_drafts;
    double accepted_drafts;
};

/* Reads from a cache count as free. A cache that holds all the weights may hold the KV too. */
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

/* How many of `tokens` needed a step of their own. An accepted draft shares another token's
 * step. */
static double undrafted(const struct roofline *roofline, double tokens)
{
    return fmax(tokens - roofline->accepted_drafts, tokens / (1 + roofline->max_drafts));
}

/* Only a prompt's last token needs the last layer and the head. */
static double prompt_products_s(const struct roofline *roofline)
{
    double earlier_share = 1 - 1.0 / roofline->info->layers;
    return (1 + (roofline->workload->input_tokens - 1) * earlier_share) * roofline->costs.token_s +
           roofline->costs.logits_s;
}

static double prompt_attention_s(const struct roofline *roofline)
{
    const troupe_info *info = roofline->info;
    double tokens = roofline->workload->input_tokens;
    double attended = fmin(tokens, info->windows[info->layers - 1]);
    for (uint32_t layer = 0; layer + 1 < info->layers; layer++) {
        double window = fmin(tokens, info->windows[layer]);
        attended += window * (window + 1) / 2 + (tokens - window) * window;
    }
    return attended / info->layers * roofline->costs.attend_s;
}

static double decode_products_s(const struct roofline *roofline, double tokens)
{
    return tokens * (roofline->costs.token_s + roofline->costs.logits_s);
}

static double decode_weights_s(const struct roofline *roofline, double tokens)
{
    return undrafted(roofline, tokens) / roofline->batch * roofline->costs.weights_s;
}

/* An accepted draft saves one read of its context, which is at most the longest context. */
static double decode_attention_s(const struct roofline *roofline, double attended)
{
    const struct workload *workload = roofline->workload;
    double longest =
        attended_tokens(roofline->info, workload->input_tokens + workload->output_tokens);
    double read =
        fmax(attended - roofline->accepted_drafts * longest, attended / (1 + roofline->max_drafts));
    return fmax(attended * roofline->costs.attend_s, read * roofline->costs.kv_s);
}

static double decode_s(const struct roofline *roofline, const struct work *work)
{
    double tokens = (double)work->output_tokens;
    return fmax(decode_products_s(roofline, tokens), decode_weights_s(roofline, tokens)) +
           decode_attention_s(roofline, work->kv_tokens);
}

/* A prefill step's read of the weights also serves the requests that are decoding. But the request
 * whose prefill ends last still has all its decode steps to come. */
static double whole_s(const struct roofline *roofline, double prompts, const struct work *whole)
{
    const struct workload *workload = roofline->workload;
    double requests = workload->requests;
    double later_tokens = workload->output_tokens - 1;
    double prompts_s = prompts * prompt_products_s(roofline);
    double multiplying_s = prompts_s + decode_products_s(roofline, requests * later_tokens);
    double reading_s = decode_weights_s(roofline, requests * workload->output_tokens);
    double last_request_s =
        prompts_s + undrafted(roofline, later_tokens) * roofline->costs.weights_s;
    double attended =
        whole->kv_tokens - requests * attended_tokens(roofline->info, workload->input_tokens);
    return fmax(fmax(multiplying_s, reading_s), last_request_s) +
           prompts * prompt_attention_s(roofline) + decode_attention_s(roofline, attended);
}

struct shares shares_of(const struct session *session, const struct measurement *measured,
                        const troupe_ceilings *ceilings)
{
    const struct workload *workload = &session->settings->workload;
    const troupe_info *info = session->info;
    uint32_t at_once = workload->concurrency ? workload->concurrency : workload->requests;
    struct roofline roofline = {
        .workload = workload,
        .info = info,
        .costs = costs_of(info, ceilings),
        .batch = MIN(MIN(info->max_batch, info->max_queue), MIN(at_once, workload->requests)),
        .max_drafts = session->settings->options.speculate,
        .accepted_drafts = (double)measured->accepted_drafts,
    };
    struct shares shares = {NAN, NAN, NAN};
    if (isnan(ceilings->flops_per_s))
        return shares;
    double prompts =
        (double)(measured->prompt_tokens - measured->cached_tokens) / workload->input_tokens;
    shares.prefill = prompts * (prompt_products_s(&roofline) + prompt_attention_s(&roofline)) /
                     measured->prefill_s;
    /* With random arrivals, the batch size and the duration are a matter of chance. */
    if (workload->rate_per_s > 0)
        return shares;
    if (measured->decode.output_tokens)
        shares.decode = decode_s(&roofline, &measured->decode) / measured->decode.duration_s;
    shares.output = whole_s(&roofline, prompts, &measured->whole) / measured->whole.duration_s;
    return shares;
}
