/* The server's own figures, the engine's, and the allocator's. */
#include "cli/server/metrics/metrics.h"

#include <math.h>

#include "cli/api/responses/store.h"
#include "cli/base/console.h"
#include "cli/server/server.h"

static const double bounds_s[HISTOGRAM_MAX_BUCKETS] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,      1,
    2.5,   5,      10,    25,   50,    100,  250, 1000, INFINITY,
};

/* The engine's statistics. A counter's name is its statistic's, with _total after it. */
static const struct {
    const char *name;
    const char *help;
    bool is_gauge;
} stats[] = {
    {"steps", .help = "Steps that have finished."},
    {"experts_read", .help = "Experts that a step's tokens picked, over all layers and steps."},
    {"computed_tokens", .help = "Tokens that went through the model, drafts included."},
    {"recomputed_tokens", .help = "Computed tokens whose KV had been computed before, and lost."},
    {"prefix_hit_tokens", .help = "Tokens that the prefix cache supplied."},
    {"shared_prompt_tokens", .help = "Tokens that a choice took from another of its request."},
    {"draft_tokens", .help = "Draft tokens that were sent to be verified."},
    {"draft_tokens_accepted", .help = "Draft tokens that each saved a step."},
    {"preempted_sequences", .help = "Sequences that were preempted at least once."},
    {"preemptions", .help = "Preemptions."},
    {"moved_requests", .help = "Times that a request went on at another replica."},
    {"swapped_blocks", .help = "KV blocks that were copied out to swap."},
    {"group_restarts", .help = "Times that a group of ranks has formed again after a loss."},
    {"prompt_tokens", .help = "Prompt tokens that were accepted."},
    {"output_tokens", .help = "Output tokens that were delivered."},
    {"requests_finished", .help = "Prompts that have ended, for any reason."},
    {"sequences_running", "Sequences that are running.", .is_gauge = true},
    {"sequences_waiting", "Sequences that are waiting to run.", .is_gauge = true},
    {"replicas_ready", "Replicas that have all of their ranks.", .is_gauge = true},
    {"kv_blocks_held", "KV blocks that sequences hold.", .is_gauge = true},
    {"kv_blocks_cached", "KV blocks that are idle but reusable.", .is_gauge = true},
    {"swap_blocks_held", "Swap blocks that sequences hold.", .is_gauge = true},
};

void metrics_init(struct metrics *metrics)
{
    *metrics = (struct metrics){
        .first_token.bounds = bounds_s,
        .between_tokens.bounds = bounds_s,
        .request.bounds = bounds_s,
    };
    vllm_metrics_init(&metrics->vllm);
}

static void engine_write(const struct exposition *out, const troupe_engine *engine)
{
    for (size_t i = 0; i < sizeof stats / sizeof *stats; i++) {
        SCOPED char *name = alloc_format("%s%s", stats[i].name, stats[i].is_gauge ? "" : "_total");
        metric_write(out, name, stats[i].help, (double)troupe_stat(engine, stats[i].name));
    }
    const troupe_info *info = troupe_engine_info(engine);
    metric_write(out, "kv_blocks", "All KV blocks.", (double)info->kv_blocks * info->replicas);
    metric_write(out, "replicas", "All replicas.", info->replicas);
    metric_write(out, "queue_limit", "The value of --max-queue.", info->max_queue);
    metric_begin(out, "ring_depth", "Unread messages in a ring between two actors.");
    for (size_t i = 0; troupe_ring_name(engine, i); i++) {
        SCOPED char *label = label_format("ring", troupe_ring_name(engine, i));
        sample_write(out, "ring_depth", label, troupe_ring_depth(engine, i));
    }
    metric_begin(out, "rank_state", "1 for each rank's current state.");
    for (uint32_t rank = 0; troupe_rank_state(engine, rank); rank++) {
        SCOPED char *labels =
            alloc_format("rank=\"%u\",state=\"%s\"", rank, troupe_rank_state(engine, rank));
        sample_write(out, "rank_state", labels, 1);
    }
}

static void allocator_write(const struct exposition *out)
{
    static const char *const names[] = {"allocated", "active", "resident", "mapped", "retained"};
    if (!mallctl || mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)) != 0)
        return;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        SCOPED char *key = alloc_format("stats.%s", names[i]);
        SCOPED char *name = alloc_format("jemalloc_%s_bytes", names[i]);
        SCOPED char *help = alloc_format("The host's heap, as jemalloc's %s.", key);
        size_t bytes;
        if (mallctl(key, &bytes, &(size_t){sizeof bytes}, NULL, 0) == 0)
            metric_write(out, name, help, (double)bytes);
    }
}

static void connections_write(const struct exposition *out, const struct connections *connections)
{
    metric_write(out, "connections", "Open connections.", connections->count);
    metric_begin(out, "http_responses_total", "Responses sent, by HTTP status.");
    for (size_t status = 0; status < sizeof connections->responses / sizeof *connections->responses;
         status++) {
        if (connections->responses[status] == 0)
            continue;
        SCOPED char *label = alloc_format("status=\"%zu\"", status);
        sample_write(out, "http_responses_total", label, (double)connections->responses[status]);
    }
}

static void memory_write(const struct exposition *out, const struct server *server)
{
    const struct budget *budget = &server->budget;
    metric_write(out, "request_memory_bytes", "The memory of requests and replies in flight.",
                 (double)budget->used);
    metric_write(out, "request_memory_limit_bytes", "The value of --request-memory.",
                 (double)budget->limit);
    metric_write(out, "request_memory_evictions_total",
                 "Requests that were evicted because --request-memory was full.",
                 (double)budget->evictions);
    struct store_figures stored = response_store_figures(server->response_store);
    metric_write(out, "response_memory_bytes", "The memory of stored responses.",
                 (double)stored.bytes);
    metric_write(out, "response_memory_limit_bytes", "The value of --response-memory.",
                 (double)stored.limit);
    metric_write(out, "response_memory_evictions_total",
                 "Stored responses that were evicted because --response-memory was full.",
                 (double)stored.evictions);
    allocator_write(out);
}

void metrics_write(const struct server *server, struct buffer *text)
{
    const struct exposition *out = &(struct exposition){text, "troupe_", .labels = ""};
    const struct metrics *metrics = &server->metrics;
    connections_write(out, &server->connections);
    memory_write(out, server);
    metric_write(out, "queue_requests", "Prompts in flight.", server->queue.used);
    metric_write(out, "log_lines_dropped_total", "Lines that were lost while the log was blocked.",
                 (double)console_dropped_lines());
    histogram_write(out, "time_to_first_token_seconds",
                    "From a request's first byte to its first token.", &metrics->first_token,
                    INFINITY);
    histogram_write(out, "time_between_tokens_seconds", "Between a choice's output tokens.",
                    &metrics->between_tokens, INFINITY);
    histogram_write(out, "request_duration_seconds",
                    "From a request's first byte to its last token.", &metrics->request, INFINITY);
    if (server->session)
        engine_write(out, server->session->engine);
}
