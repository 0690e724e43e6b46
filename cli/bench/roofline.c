/* A roofline model of a run. Matrix products are limited by arithmetic or by reading the weights,
 * and attention by arithmetic or by reading the KV. Products and attention never overlap, so their
 * times add. Experts count as the steps really read them, since no formula knows the routes.
 * Always: only work that no schedule can avoid is counted, so the result is a true bound. */
#include "cli/bench/roofline.h"

#include <math.h>
#include <sys/param.h>

/* The least time for each unit of work. */
struct costs {
    double token_s;   /* the layers' products for one token */
    double logits_s;  /* the output head for one token */
    double weights_s; /* reading the weights once, apart from experts */
    double expert_s;  /* reading one expert of one layer */
    double attention_flop_s;
    double kv_byte_s;
};

struct roofline {
    const struct workload *workload;
    const troupe_info *info;
    struct costs costs;
    double cached_experts; /* how many fit in the caches beside the other weights */
    double batch;          /* the most sequences in a step */
    double max_drafts;
    double accepted_drafts;
};

static uint32_t token_experts(const troupe_info *info)
{
    return info->expert_layers * info->experts_per_token;
}

uint64_t unrouted_bytes(const troupe_info *info)
{
    uint64_t picked_bytes = token_experts(info) * info->expert_bytes;
    return info->step_weight_bytes - MIN(info->step_weight_bytes, picked_bytes);
}

/* Reads from a cache count as free. A cache that holds a token's weights may hold the KV too. */
static struct costs costs_of(const troupe_info *info, const troupe_ceilings *ceilings)
{
    double product_flops_per_s = fmax(ceilings->flops_per_s, ceilings->fp8_flops_per_s);
    double byte_s = 1 / ceilings->read_bytes_per_s;
    return (struct costs){
        .token_s = (double)info->token_flops / product_flops_per_s,
        .logits_s = (double)info->logits_flops / product_flops_per_s,
        .weights_s = fdim((double)unrouted_bytes(info), (double)ceilings->cache_bytes) * byte_s,
        .expert_s = (double)info->expert_bytes * byte_s,
        .attention_flop_s = 1 / ceilings->flops_per_s,
        .kv_byte_s = info->step_weight_bytes > ceilings->cache_bytes ? byte_s : 0,
    };
}

static double cached_experts(const troupe_info *info, const troupe_ceilings *ceilings)
{
    double spare_bytes = fdim((double)ceilings->cache_bytes, (double)unrouted_bytes(info));
    return info->expert_bytes ? spare_bytes / (double)info->expert_bytes : 0;
}

static double experts_s(const struct roofline *roofline, uint64_t experts_read, uint64_t steps)
{
    return fdim((double)experts_read, (double)steps * roofline->cached_experts) *
           roofline->costs.expert_s;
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
    double flops = 0;
    for (uint32_t layer = 0; layer < info->layers; layer++) {
        double window = fmin(tokens, info->windows[layer]);
        double by_all_tokens = window * (window + 1) / 2 + (tokens - window) * window;
        double attended = layer + 1 < info->layers ? by_all_tokens : window;
        flops += attended * (double)info->layer_attention_flops[layer];
    }
    return flops * roofline->costs.attention_flop_s;
}

static double prefill_s(const struct roofline *roofline, double prompts, const struct work *work)
{
    return fmax(prompts * prompt_products_s(roofline),
                experts_s(roofline, work->experts_read, work->steps)) +
           prompts * prompt_attention_s(roofline);
}

static double decode_products_s(const struct roofline *roofline, double tokens)
{
    return tokens * (roofline->costs.token_s + roofline->costs.logits_s);
}

/* Reading the weights for `tokens` output tokens, and the experts that `work` read. */
static double reading_s(const struct roofline *roofline, double tokens, const struct work *work)
{
    return undrafted(roofline, tokens) / roofline->batch * roofline->costs.weights_s +
           experts_s(roofline, work->experts_read, work->steps);
}

/* An accepted draft saves one read of its context, which is at most the longest context. */
static double decode_attention_s(const struct roofline *roofline, struct attention attention)
{
    const struct workload *workload = roofline->workload;
    struct attention longest =
        token_attention(roofline->info, workload->input_tokens + workload->output_tokens);
    double bytes = fmax(attention.bytes - roofline->accepted_drafts * longest.bytes,
                        attention.bytes / (1 + roofline->max_drafts));
    return fmax(attention.flops * roofline->costs.attention_flop_s,
                bytes * roofline->costs.kv_byte_s);
}

static double decode_s(const struct roofline *roofline, const struct work *work)
{
    double tokens = (double)work->output_tokens;
    return fmax(decode_products_s(roofline, tokens), reading_s(roofline, tokens, work)) +
           decode_attention_s(roofline, work->attention);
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
    double all_reading_s = reading_s(roofline, requests * workload->output_tokens, whole);
    double least_step_s =
        roofline->costs.weights_s + experts_s(roofline, token_experts(roofline->info), 1);
    double last_request_s = prompts_s + undrafted(roofline, later_tokens) * least_step_s;
    struct attention later = whole->attention;
    attention_add(&later, token_attention(roofline->info, workload->input_tokens), -requests);
    return fmax(fmax(multiplying_s, all_reading_s), last_request_s) +
           prompts * prompt_attention_s(roofline) + decode_attention_s(roofline, later);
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
        .cached_experts = cached_experts(info, ceilings),
        .batch = MIN(MIN(info->max_batch, info->max_queue), MIN(at_once, workload->requests)),
        .max_drafts = session->settings->options.speculate,
        .accepted_drafts = (double)measured->accepted_drafts,
    };
    struct shares shares = {NAN, NAN, NAN};
    if (isnan(ceilings->flops_per_s))
        return shares;
    double prompts =
        (double)(measured->prompt_tokens - measured->cached_tokens) / workload->input_tokens;
    shares.prefill =
        prefill_s(&roofline, prompts, &measured->prefill) / measured->prefill.duration_s;
    /* With random arrivals, the batch size and the duration are a matter of chance. */
    if (workload->rate_per_s > 0)
        return shares;
    if (measured->decode.output_tokens)
        shares.decode = decode_s(&roofline, &measured->decode) / measured->decode.duration_s;
    shares.output = whole_s(&roofline, prompts, &measured->whole) / measured->whole.duration_s;
    return shares;
}
