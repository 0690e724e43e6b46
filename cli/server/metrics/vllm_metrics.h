/* The series that vLLM's dashboard and the Kubernetes inference gateway read, with vLLM's names,
 * labels and buckets. As in vLLM, each choice of each prompt counts as a request. */
#pragma once

#include "cli/commands/session.h"
#include "cli/server/metrics/prometheus.h"

enum vllm_histogram {
    VLLM_FIRST_TOKEN,
    VLLM_INTER_TOKEN,
    VLLM_END_TO_END,
    VLLM_PROMPT_TOKENS,
    VLLM_GENERATION_TOKENS,
    /* The rest have one value for each prompt. */
    VLLM_MAX_GENERATION_TOKENS,
    VLLM_TIME_PER_TOKEN,
    VLLM_QUEUE,
    VLLM_PREFILL,
    VLLM_DECODE,
    VLLM_INFERENCE,
    VLLM_HISTOGRAMS,
};

enum vllm_reason {
    VLLM_STOP,
    VLLM_LENGTH,
    VLLM_ABORT,
    VLLM_ERROR,
    VLLM_REASONS,
};

struct vllm_metrics {
    struct histogram histograms[VLLM_HISTOGRAMS];
    uint64_t finished[VLLM_REASONS];
    uint64_t prompt_tokens;
    uint64_t prefix_cache_queries;
    uint64_t prefix_cache_hits;
};

void vllm_metrics_init(struct vllm_metrics *metrics);
/* Call it with each event, before the event's reply handles it. `arrived_s` is when the first byte
 * of the HTTP request came. */
void vllm_metrics_observe(struct vllm_metrics *metrics, const troupe_event *event, double arrived_s,
                          double now_s);
void vllm_metrics_write(const struct vllm_metrics *metrics, const struct session *session,
                        const char *model_name, struct buffer *text);
