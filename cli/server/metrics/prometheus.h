/* Histograms, and Prometheus's text format. */
#pragma once

#include <stdint.h>

#include "cli/base/buffer.h"

enum {
    HISTOGRAM_MAX_BUCKETS = 24,
};

/* Empty when all but its `bounds` is zero. */
struct histogram {
    const double *bounds;                   /* ascending, and ending with INFINITY */
    uint64_t counts[HISTOGRAM_MAX_BUCKETS]; /* not cumulative */
    double sum;
};

void histogram_add(struct histogram *histogram, double value, uint64_t times);

/* Where metrics are written, and what they share. */
struct exposition {
    struct buffer *text;
    const char *prefix;    /* of every name */
    const char *labels;    /* of every sample, as in `a="1",b="2"`; or "" */
    bool has_float_bounds; /* le="1.0", as Python's client writes it, in place of le="1" */
};

/* Begins a metric, whose samples follow. A name that ends in _total is a counter's, and any other
 * is a gauge's. */
void metric_begin(const struct exposition *out, const char *name, const char *help);
/* `labels` are the sample's own, or "". */
void sample_write(const struct exposition *out, const char *name, const char *labels, double value);
/* A whole metric of one sample. */
void metric_write(const struct exposition *out, const char *name, const char *help, double value);
/* Leaves out the finite bounds that are over `max_bound`. */
void histogram_write(const struct exposition *out, const char *name, const char *help,
                     const struct histogram *histogram, double max_bound);

/* Returns `name="value"` for the caller to free. The value may be any text. */
char *label_format(const char *name, const char *value);
