/* The server's Prometheus metrics. */
#pragma once

#include <stdint.h>

enum {
    HISTOGRAM_BUCKETS = 19,
};

struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS]; /* not cumulative */
    double sum_s;
};

struct metrics {
    struct histogram first_token;
    struct histogram between_tokens;
    struct histogram request;
};

struct server;

void histogram_add(struct histogram *histogram, double seconds, uint64_t times);
/* Returns Prometheus's text format, for the caller to free. */
char *metrics_write(const struct server *server);
