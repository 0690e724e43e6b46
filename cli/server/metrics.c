/* The server's own figures, the engine's, and the allocator's. */
#include "cli/server/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/api/responses/store.h"
#include "cli/base/console.h"
#include "cli/server/server.h"

static const double bounds_s[HISTOGRAM_BUCKETS] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,      1,
    2.5,   5,      10,    25,   50,    100,  250, 1000, INFINITY,
};

void histogram_add(struct histogram *histogram, double seconds, uint64_t times)
{
    size_t bucket = 0;
    while (seconds > bounds_s[bucket])
        bucket++;
    histogram->counts[bucket] += times;
    histogram->sum_s += seconds * (double)times;
}

static void type_write(struct buffer *text, const char *name, const char *type)
{
    buffer_format(text, "# TYPE troupe_%s %s\n", name, type);
}

static void figure_write(struct buffer *text, const char *name, const char *type, uint64_t value)
{
    type_write(text, name, type);
    buffer_format(text, "troupe_%s %" PRIu64 "\n", name, value);
}

static void histogram_write(struct buffer *text, const char *name,
                            const struct histogram *histogram)
{
    type_write(text, name, "histogram");
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += histogram->counts[i];
        SCOPED char *bound =
            isinf(bounds_s[i]) ? alloc_format("+Inf") : alloc_format("%g", bounds_s[i]);
        buffer_format(text, "troupe_%s_bucket{le=\"%s\"} %" PRIu64 "\n", name, bound, count);
    }
    buffer_format(text, "troupe_%s_sum %.6f\ntroupe_%s_count %" PRIu64 "\n", name, histogram->sum_s,
                  name, count);
}

static bool stat_is_gauge(const char *name)
{
    static const char *const starts[] = {"sequences_", "replicas_", "kv_blocks_", "swap_blocks_"};
    bool is_gauge = false;
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        is_gauge |= strncmp(name, starts[i], strlen(starts[i])) == 0;
    return is_gauge;
}

static void engine_write(struct buffer *text, const troupe_engine *engine)
{
    for (size_t i = 0; troupe_stat_name(i); i++) {
        const char *name = troupe_stat_name(i);
        SCOPED char *shown = alloc_format("%s%s", name, stat_is_gauge(name) ? "" : "_total");
        figure_write(text, shown, stat_is_gauge(name) ? "gauge" : "counter",
                     troupe_stat(engine, name));
    }
    const troupe_info *info = troupe_engine_info(engine);
    figure_write(text, "kv_blocks", "gauge", (uint64_t)info->kv_blocks * info->replicas);
    figure_write(text, "replicas", "gauge", info->replicas);
    figure_write(text, "queue_limit", "gauge", info->max_queue);
    type_write(text, "ring_depth", "gauge");
    for (size_t i = 0; troupe_ring_name(engine, i); i++)
        buffer_format(text, "troupe_ring_depth{ring=\"%s\"} %u\n", troupe_ring_name(engine, i),
                      troupe_ring_depth(engine, i));
    type_write(text, "rank_state", "gauge");
    for (uint32_t rank = 0; troupe_rank_state(engine, rank); rank++)
        buffer_format(text, "troupe_rank_state{rank=\"%u\",state=\"%s\"} 1\n", rank,
                      troupe_rank_state(engine, rank));
}

static void allocator_write(struct buffer *text)
{
    static const char *const names[] = {"allocated", "active", "resident", "mapped", "retained"};
    if (!mallctl || mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)) != 0)
        return;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        SCOPED char *key = alloc_format("stats.%s", names[i]);
        SCOPED char *name = alloc_format("jemalloc_%s_bytes", names[i]);
        size_t bytes;
        if (mallctl(key, &bytes, &(size_t){sizeof bytes}, NULL, 0) == 0)
            figure_write(text, name, "gauge", bytes);
    }
}

char *metrics_write(const struct server *server)
{
    struct buffer text = {0};
    const struct connections *connections = &server->connections;
    figure_write(&text, "connections", "gauge", connections->count);
    figure_write(&text, "queue_requests", "gauge", server->queue.used);
    figure_write(&text, "request_memory_bytes", "gauge", server->budget.used);
    figure_write(&text, "request_memory_limit_bytes", "gauge", server->budget.limit);
    figure_write(&text, "request_memory_evictions_total", "counter", server->budget.evictions);
    struct store_figures stored = response_store_figures(server->response_store);
    figure_write(&text, "response_memory_bytes", "gauge", stored.bytes);
    figure_write(&text, "response_memory_limit_bytes", "gauge", stored.limit);
    figure_write(&text, "response_memory_evictions_total", "counter", stored.evictions);
    figure_write(&text, "log_lines_dropped_total", "counter", console_dropped_lines());
    type_write(&text, "http_responses_total", "counter");
    for (size_t status = 0; status < sizeof connections->responses / sizeof *connections->responses;
         status++) {
        if (connections->responses[status])
            buffer_format(&text, "troupe_http_responses_total{status=\"%zu\"} %" PRIu64 "\n",
                          status, connections->responses[status]);
    }
    histogram_write(&text, "time_to_first_token_seconds", &server->metrics.first_token);
    histogram_write(&text, "time_between_tokens_seconds", &server->metrics.between_tokens);
    histogram_write(&text, "request_duration_seconds", &server->metrics.request);
    if (server->session)
        engine_write(&text, server->session->engine);
    allocator_write(&text);
    return text.bytes;
}
