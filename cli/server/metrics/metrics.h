/* The server's Prometheus metrics, under Troupe's names. */
#pragma once

#include "cli/server/metrics/vllm_metrics.h"

struct metrics {
    struct histogram first_token;
    struct histogram between_tokens;
    struct histogram request;
    struct vllm_metrics vllm;
};

struct server;

void metrics_init(struct metrics *metrics);
/* Appends Troupe's own metrics. */
void metrics_write(const struct server *server, struct buffer *text);
