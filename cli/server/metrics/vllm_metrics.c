/* Measures each prompt and choice from the engine's events, and writes the series. */
#include "cli/server/metrics/vllm_metrics.h"

#include <math.h>
#include <sys/param.h>

#include "cli/api/reply.h"

static const double first_token_s[HISTOGRAM_MAX_BUCKETS] = {
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5,  0.75,     1,
    2.5,   5,     7.5,  10,   20,   40,   80,   160, 640,  2560, INFINITY,
};
static const double token_s[HISTOGRAM_MAX_BUCKETS] = {
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
    0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80,  INFINITY,
};
static const double request_s[HISTOGRAM_MAX_BUCKETS] = {
    0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,   20,
    30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680, INFINITY,
};
/* Only those up to the context's length are shown. */
static const double token_counts[HISTOGRAM_MAX_BUCKETS] = {
    1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3, 2e3, 5e3,
    1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, 2e6, 5e6, 1e7, 2e7, INFINITY,
};

static const struct {
    const char *name;
    const double *bounds;
    const char *help;
} histograms[VLLM_HISTOGRAMS] = {
    [VLLM_FIRST_TOKEN] = {"time_to_first_token_seconds", first_token_s,
                          "From a request's first byte to a choice's first token."},
    [VLLM_INTER_TOKEN] = {"inter_token_latency_seconds", token_s,
                          "Between a choice's output tokens."},
    [VLLM_END_TO_END] = {"e2e_request_latency_seconds", request_s,
                         "From a request's first byte to a choice's last token."},
    [VLLM_PROMPT_TOKENS] = {"request_prompt_tokens", token_counts,
                            "The length of a finished choice's prompt."},
    [VLLM_GENERATION_TOKENS] = {"request_generation_tokens", token_counts,
                                "The length of a finished choice."},
    [VLLM_MAX_GENERATION_TOKENS] = {"request_max_num_generation_tokens", token_counts,
                                    "The length of a prompt's longest choice."},
    [VLLM_TIME_PER_TOKEN] = {"request_time_per_output_token_seconds", token_s,
                             "A prompt's decode time for each token after the first."},
    [VLLM_QUEUE] = {"request_queue_time_seconds", request_s,
                    "From a prompt's submission until it first runs."},
    [VLLM_PREFILL] = {"request_prefill_time_seconds", request_s,
                      "From when a prompt first runs to its first token."},
    [VLLM_DECODE] = {"request_decode_time_seconds", request_s,
                     "From a prompt's first token to its last."},
    [VLLM_INFERENCE] = {"request_inference_time_seconds", request_s,
                        "From when a prompt first runs to its last token."},
};

void vllm_metrics_init(struct vllm_metrics *metrics)
{
    *metrics = (struct vllm_metrics){0};
    for (size_t i = 0; i < VLLM_HISTOGRAMS; i++)
        metrics->histograms[i].bounds = histograms[i].bounds;
}

/* ---- Measuring ---- */

static void observe(struct vllm_metrics *metrics, enum vllm_histogram which, double value)
{
    histogram_add(&metrics->histograms[which], value, 1);
}

static void output_observe(struct vllm_metrics *metrics, const struct reply_prompt *prompt,
                           const troupe_output *output, double arrived_s, double now_s)
{
    const struct reply_choice *choice = &prompt->choices[output->choice];
    size_t tokens = output->token_count;
    if (choice->output_s == 0) {
        observe(metrics, VLLM_FIRST_TOKEN, now_s - arrived_s);
        metrics->prompt_tokens += output->choice == 0 ? prompt->usage.prompt_tokens : 0;
    } else if (tokens > 0) {
        histogram_add(&metrics->histograms[VLLM_INTER_TOKEN],
                      (now_s - choice->output_s) / (double)tokens, tokens);
    }
    if (!output->finish_reason)
        return;
    metrics->finished[output->finish_reason == TROUPE_FINISH_LENGTH ? VLLM_LENGTH : VLLM_STOP]++;
    observe(metrics, VLLM_END_TO_END, now_s - arrived_s);
    observe(metrics, VLLM_PROMPT_TOKENS, (double)prompt->usage.prompt_tokens);
    observe(metrics, VLLM_GENERATION_TOKENS, (double)(choice->token_count + tokens));
}

static void success_observe(struct vllm_metrics *metrics, const struct reply_prompt *prompt,
                            const troupe_event *event)
{
    const troupe_timing *timing = event->timing;
    uint32_t longest = 0;
    for (uint32_t i = 0; i < prompt->reply->options.choices; i++)
        longest = MAX(longest, prompt->choices[i].token_count);
    observe(metrics, VLLM_MAX_GENERATION_TOKENS, longest);
    observe(metrics, VLLM_TIME_PER_TOKEN, longest > 1 ? timing->decode_s / (longest - 1) : 0);
    observe(metrics, VLLM_QUEUE, timing->queue_s);
    observe(metrics, VLLM_PREFILL, timing->prefill_s);
    observe(metrics, VLLM_DECODE, timing->decode_s);
    observe(metrics, VLLM_INFERENCE, timing->prefill_s + timing->decode_s);
    metrics->prefix_cache_queries += event->usage->prompt_tokens;
    metrics->prefix_cache_hits += event->usage->cached_tokens;
}

void vllm_metrics_observe(struct vllm_metrics *metrics, const troupe_event *event, double arrived_s,
                          double now_s)
{
    const struct reply_prompt *prompt = event->user_data;
    bool is_abandoned = prompt->reply->failure != NULL;
    if (event->kind == TROUPE_EVENT_OUTPUT && !is_abandoned)
        output_observe(metrics, prompt, event->output, arrived_s, now_s);
    /* A prompt that the engine refuses has only one event, and is not counted. */
    if (event->kind != TROUPE_EVENT_FINISHED || event->number == 0)
        return;
    if (is_abandoned || event->error)
        metrics->finished[is_abandoned ? VLLM_ABORT : VLLM_ERROR]++;
    else
        success_observe(metrics, prompt, event);
}

/* ---- Writing ---- */

static void stats_write(const struct exposition *out, const troupe_engine *engine)
{
    static const struct {
        const char *name;
        const char *stat;
        const char *help;
    } rows[] = {
        {"num_requests_running", "sequences_running", "Choices that are running."},
        {"num_requests_waiting", "sequences_waiting", "Choices that are waiting to run."},
        {"generation_tokens_total", "output_tokens", "Output tokens."},
        {"num_preemptions_total", "preemptions", "Preemptions."},
        {"spec_decode_num_draft_tokens_total", "draft_tokens", "Draft tokens."},
        {"spec_decode_num_accepted_tokens_total", "draft_tokens_accepted",
         "Draft tokens that were accepted."},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        metric_write(out, rows[i].name, rows[i].help, (double)troupe_stat(engine, rows[i].stat));
}

static void cache_write(const struct exposition *out, const struct vllm_metrics *metrics,
                        const struct session *session)
{
    const troupe_info *info = session->info;
    double blocks = (double)info->kv_blocks * info->replicas;
    double usage = (double)troupe_stat(session->engine, "kv_blocks_held") / blocks;
    metric_write(out, "kv_cache_usage_perc", "The share of KV blocks that are held, from 0 to 1.",
                 usage);
    metric_write(out, "gpu_cache_usage_perc", "The older name of vllm:kv_cache_usage_perc.", usage);
    metric_write(out, "prefix_cache_queries_total", "Tokens of the prompts that have finished.",
                 (double)metrics->prefix_cache_queries);
    metric_write(out, "prefix_cache_hits_total",
                 "Tokens of those prompts that the prefix cache supplied.",
                 (double)metrics->prefix_cache_hits);
    SCOPED char *labels = alloc_format(
        "block_size=\"%u\",cache_dtype=\"%s\",enable_prefix_caching=\"%s\",num_gpu_blocks=\"%.0f\"",
        info->block_size, info->kv_dtype,
        session->settings->options.no_prefix_cache ? "False" : "True", blocks);
    metric_begin(out, "cache_config_info", "1, with the KV cache's settings as labels.");
    sample_write(out, "cache_config_info", labels, 1);
}

static void requests_write(const struct exposition *out, const struct vllm_metrics *metrics,
                           uint32_t max_context)
{
    static const char *const reasons[VLLM_REASONS] = {
        [VLLM_STOP] = "stop",
        [VLLM_LENGTH] = "length",
        [VLLM_ABORT] = "abort",
        [VLLM_ERROR] = "error",
    };
    metric_write(out, "prompt_tokens_total", "Tokens of the prompts that have had output.",
                 (double)metrics->prompt_tokens);
    metric_begin(out, "request_success_total",
                 "Choices that have finished, and prompts that were aborted or failed.");
    for (size_t i = 0; i < VLLM_REASONS; i++) {
        SCOPED char *label = label_format("finished_reason", reasons[i]);
        sample_write(out, "request_success_total", label, (double)metrics->finished[i]);
    }
    for (size_t i = 0; i < VLLM_HISTOGRAMS; i++)
        histogram_write(out, histograms[i].name, histograms[i].help, &metrics->histograms[i],
                        histograms[i].bounds == token_counts ? (double)max_context : HUGE_VAL);
}

void vllm_metrics_write(const struct vllm_metrics *metrics, const struct session *session,
                        const char *model_name, struct buffer *text)
{
    SCOPED char *model = label_format("model_name", model_name);
    SCOPED char *labels = alloc_format("engine=\"0\",%s", model);
    const struct exposition out = {text, "vllm:", labels, .has_float_bounds = true};
    stats_write(&out, session->engine);
    cache_write(&out, metrics, session);
    requests_write(&out, metrics, session->info->max_context);
}
