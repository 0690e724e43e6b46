/* Writes version 0.0.4 of the format. */
#include "cli/server/metrics/prometheus.h"

#include <math.h>
#include <string.h>

#include "cli/base/json.h"

void histogram_add(struct histogram *histogram, double value, uint64_t times)
{
    size_t bucket = 0;
    while (value > histogram->bounds[bucket])
        bucket++;
    histogram->counts[bucket] += times;
    histogram->sum += value * (double)times;
}

static void header_write(const struct exposition *out, const char *name, const char *type,
                         const char *help)
{
    buffer_format(out->text, "# HELP %s%s %s\n# TYPE %s%s %s\n", out->prefix, name, help,
                  out->prefix, name, type);
}

void metric_begin(const struct exposition *out, const char *name, const char *help)
{
    const char *last_word = strrchr(name, '_');
    header_write(out, name, last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge",
                 help);
}

void sample_write(const struct exposition *out, const char *name, const char *labels, double value)
{
    buffer_format(out->text, "%s%s", out->prefix, name);
    if (*out->labels || *labels)
        buffer_format(out->text, "{%s%s%s}", out->labels, *out->labels && *labels ? "," : "",
                      labels);
    buffer_format(out->text, value == floor(value) ? " %.0f\n" : " %.6f\n", value);
}

void metric_write(const struct exposition *out, const char *name, const char *help, double value)
{
    metric_begin(out, name, help);
    sample_write(out, name, "", value);
}

static char *bound_label(const struct exposition *out, double bound)
{
    if (isinf(bound))
        return label_format("le", "+Inf");
    bool has_point = out->has_float_bounds && bound == floor(bound) && bound < 1e6;
    return alloc_format(has_point ? "le=\"%.1f\"" : "le=\"%g\"", bound);
}

void histogram_write(const struct exposition *out, const char *name, const char *help,
                     const struct histogram *histogram, double max_bound)
{
    SCOPED char *bucket_name = alloc_format("%s_bucket", name);
    SCOPED char *sum_name = alloc_format("%s_sum", name);
    SCOPED char *count_name = alloc_format("%s_count", name);
    header_write(out, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i == 0 || !isinf(histogram->bounds[i - 1]); i++) {
        double bound = histogram->bounds[i];
        count += histogram->counts[i];
        SCOPED char *label = bound_label(out, bound);
        if (bound <= max_bound || isinf(bound))
            sample_write(out, bucket_name, label, (double)count);
    }
    sample_write(out, sum_name, "", histogram->sum);
    sample_write(out, count_name, "", (double)count);
}

char *label_format(const char *name, const char *value)
{
    json_t *utf8 = json_string_lossy(value, strlen(value));
    struct buffer label = {0};
    buffer_format(&label, "%s=\"", name);
    for (const char *at = json_string_value(utf8); *at; at++)
        buffer_format(&label, strchr("\\\"\n", *at) ? "\\%c" : "%c", *at == '\n' ? 'n' : *at);
    buffer_append_text(&label, "\"");
    json_decref(utf8);
    return label.bytes;
}
