/* `troupe bench`: warms the engine up, runs a workload, and reports its rates and latencies. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/base/console.h"
#include "cli/commands/commands.h"
#include "cli/commands/load.h"

enum {
    WARM_UP_TOKENS = 16,
};

/* One result, for both forms of the report. */
struct figure {
    const char *key;
    const char *label;
    double value; /* not finite if the workload gives no way to measure it */
    const char *unit;
    double per_unit;
};

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By nearest rank. It sorts the samples. */
static double percentile_ms(struct buffer *samples_s, size_t percent)
{
    double *values = (double *)samples_s->bytes;
    size_t count = samples_s->size / sizeof *values;
    if (!count)
        return NAN;
    qsort(values, count, sizeof *values, compare_doubles);
    return values[(count * percent + 99) / 100 - 1] * 1000;
}

static double tokens_per_s(const struct work *work)
{
    return work->output_tokens ? (double)work->output_tokens / work->duration_s : NAN;
}

/* What had to be read at the least: the weights once a step, and each token's context once. */
static double bytes_per_s(const struct work *work, const troupe_info *info)
{
    double bytes = (double)work->steps * (double)info->step_weight_bytes +
                   (double)work->kv_tokens * (double)info->kv_token_bytes;
    return work->output_tokens ? bytes / work->duration_s : NAN;
}

static char *report_as_text(const struct session *session, const struct figure *figures)
{
    const struct workload *workload = &session->settings->workload;
    struct buffer text = {0};
    buffer_format(&text, "%s on %s, %s\n%u x (%u tokens in, %u out)",
                  session->settings->options.model, session->info->device, session->info->dtype,
                  workload->requests, workload->input_tokens, workload->output_tokens);
    if (workload->concurrency)
        buffer_format(&text, ", %u at once", workload->concurrency);
    if (workload->rate_per_s > 0)
        buffer_format(&text, ", arriving at %g a second", workload->rate_per_s);
    buffer_format(&text, "\n");
    for (const struct figure *figure = figures; figure->key; figure++) {
        if (isfinite(figure->value))
            buffer_format(&text, "\n%-28s %12.2f %s", figure->label,
                          figure->value / figure->per_unit, figure->unit);
    }
    return text.bytes;
}

static char *report_as_json(const struct session *session, const struct measurement *measurement,
                            const struct figure *figures)
{
    const struct workload *workload = &session->settings->workload;
    const char *model = session->settings->options.model;
    json_t *report = heap_check(json_pack(
        "{so ss ss sI sI sI so so sI sI}", "model", json_string_lossy(model, strlen(model)),
        "device", session->info->device, "dtype", session->info->dtype, "input",
        (json_int_t)workload->input_tokens, "output", (json_int_t)workload->output_tokens,
        "requests", (json_int_t)workload->requests, "concurrency",
        workload->concurrency ? json_integer(workload->concurrency) : json_null(), "rate",
        workload->rate_per_s > 0 ? json_real(workload->rate_per_s) : json_null(), "prompt_tokens",
        (json_int_t)measurement->prompt_tokens, "output_tokens",
        (json_int_t)measurement->whole.output_tokens));
    for (const struct figure *figure = figures; figure->key; figure++)
        json_object_set_new(report, figure->key,
                            isfinite(figure->value) ? json_real(figure->value) : json_null());
    json_object_set_new(report, "stats", session_stats(session));
    return json_to_text(report, 0);
}

static bool report(const struct session *session, struct measurement *measured,
                   struct failure *failure)
{
    const struct work *whole = &measured->whole;
    const struct work *decode = &measured->decode;
    double prompt_tokens = (double)measured->prompt_tokens;
    struct buffer *first = &measured->first_token_s;
    struct buffer *between = &measured->between_tokens_s;
    const struct figure figures[] = {
        {"startup_s", "Start-up", session->open_s, "s", 1},
        {"duration_s", "Duration", whole->duration_s, "s", 1},
        {"output_tokens_per_s", "Output", tokens_per_s(whole), "tokens/s", 1},
        {"prompt_tokens_per_s", "Prompt", prompt_tokens / whole->duration_s, "tokens/s", 1},
        {"prefill_tokens_per_s", "Prompt, while prefilling", prompt_tokens / measured->prefill_s,
         "tokens/s", 1},
        {"decode_tokens_per_s", "Decode, without prefill", tokens_per_s(decode), "tokens/s", 1},
        {"first_token_p50_ms", "Time to first token, p50", percentile_ms(first, 50), "ms", 1},
        {"first_token_p99_ms", "Time to first token, p99", percentile_ms(first, 99), "ms", 1},
        {"between_tokens_p50_ms", "Time between tokens, p50", percentile_ms(between, 50), "ms", 1},
        {"between_tokens_p99_ms", "Time between tokens, p99", percentile_ms(between, 99), "ms", 1},
        {"bytes_per_s", "Weights and KV read", bytes_per_s(whole, session->info), "GB/s", 1e9},
        {"decode_bytes_per_s", "The same, without prefill", bytes_per_s(decode, session->info),
         "GB/s", 1e9},
        {0},
    };
    SCOPED char *text = session->settings->json ? report_as_json(session, measured, figures)
                                                : report_as_text(session, figures);
    return console_write_line(text, failure);
}

static bool measure(struct session *session, void *context, struct failure *failure)
{
    (void)context;
    const struct workload *workload = &session->settings->workload;
    if ((uint64_t)workload->input_tokens + workload->output_tokens > session->info->max_context)
        return fail(failure, TROUPE_TOO_LONG,
                    "--input %u and --output %u do not fit the context of %u tokens. Lower them, "
                    "or raise --max-context",
                    workload->input_tokens, workload->output_tokens, session->info->max_context);
    const struct workload warm_up = {
        .input_tokens = workload->input_tokens,
        .output_tokens = MIN(workload->output_tokens, WARM_UP_TOKENS),
        .requests = 1,
    };
    struct measurement measurement;
    bool ok = load_run(session, &warm_up, 0, &measurement, failure);
    if (ok) {
        measurement_free(&measurement);
        ok = load_run(session, workload, warm_up.requests, &measurement, failure) &&
             report(session, &measurement, failure);
    }
    measurement_free(&measurement);
    return ok;
}

static bool bench(const struct settings *settings, struct failure *failure)
{
    return session_run(settings, measure, NULL, failure);
}

const struct command command_bench = {
    .name = "bench",
    .summary = "Measure throughput and latency",
    .details = "Prompts are distinct random tokens, and output is greedy and of a fixed length.\n"
               "With --random-weights, the model's config.json is all that it needs.",
    .groups = GROUP_BENCH | GROUP_ENGINE | GROUP_GENERAL,
    .run = bench,
};
