/* `troupe bench`: warms the engine up, runs a workload, and reports how it went. */
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/console.h"
#include "cli/bench/report.h"
#include "cli/bench/roofline.h"
#include "cli/commands/commands.h"

enum {
    WARM_UP_TOKENS = 16,
    CEILING_TRIES = 3,
};

static bool warm_up(struct session *session, struct failure *failure)
{
    const struct workload *timed = &session->settings->workload;
    const struct workload workload = {
        .input_tokens = timed->input_tokens,
        .output_tokens = MIN(timed->output_tokens, WARM_UP_TOKENS),
        .requests = 1,
    };
    struct measurement unused;
    bool ok = load_run(session, &workload, 0, &unused, failure);
    measurement_free(&unused);
    return ok;
}

static bool ceilings_bound(const struct session *session, const struct measurement *runs,
                           const troupe_ceilings *ceilings)
{
    for (uint32_t i = 0; i < session->settings->runs; i++) {
        if (!shares_are_possible(shares_of(session, &runs[i], ceilings)))
            return false;
    }
    return true;
}

/* Other work can only lower a measured ceiling, so if a run beats the ceilings, they are measured
 * again and the best is kept. A failure is only a warning, since the rates are useful without their
 * shares. */
static troupe_ceilings ceilings_measure(const struct session *session,
                                        const struct measurement *runs)
{
    troupe_ceilings best = {.size = sizeof best, .read_bytes_per_s = NAN, .flops_per_s = NAN};
    for (int tries = 0; tries < CEILING_TRIES; tries++) {
        troupe_ceilings next = {.size = sizeof next};
        troupe_error *error;
        if (troupe_ceilings_measure(session->engine, &next, &error) != TROUPE_OK) {
            console_log(TROUPE_LOG_WARNING, "no shares of the limit: %s", error->message);
            troupe_error_release(error);
            break;
        }
        best.read_bytes_per_s = fmax(best.read_bytes_per_s, next.read_bytes_per_s);
        best.flops_per_s = fmax(best.flops_per_s, next.flops_per_s);
        best.fp8_flops_per_s = fmax(best.fp8_flops_per_s, next.fp8_flops_per_s);
        best.cache_bytes = next.cache_bytes;
        if (ceilings_bound(session, runs, &best))
            break;
    }
    return best;
}

static bool run_and_report(struct session *session, struct measurement *runs,
                           struct failure *failure)
{
    const struct settings *settings = session->settings;
    for (uint32_t i = 0; i < settings->runs; i++) {
        uint32_t requests_before = 1 + i * settings->workload.requests;
        if (!load_run(session, &settings->workload, requests_before, &runs[i], failure))
            return false;
    }
    /* Read the footprint first, because measuring the ceilings takes memory. */
    struct footprint footprint = footprint_read();
    troupe_ceilings ceilings = ceilings_measure(session, runs);
    for (uint32_t i = 0; i < settings->runs; i++) {
        if (i > 0 && !settings->json && !console_write_line("", failure))
            return false;
        if (!report_print(session, &runs[i], &footprint, &ceilings, failure))
            return false;
    }
    return true;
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
    struct measurement *runs = alloc_zeroed(session->settings->runs, sizeof *runs);
    bool ok = warm_up(session, failure) && run_and_report(session, runs, failure);
    for (uint32_t i = 0; i < session->settings->runs; i++)
        measurement_free(&runs[i]);
    free(runs);
    return ok;
}

static bool bench(const struct settings *settings, struct failure *failure)
{
    const troupe_request *asked = &settings->request;
    if (asked->temperature == 0 && (asked->top_k || asked->top_p > 0 || asked->min_p > 0))
        console_log(TROUPE_LOG_WARNING, "output is greedy: to time sampling, give --temperature");
    return session_run(settings, measure, NULL, failure);
}

const struct command command_bench = {
    .name = "bench",
    .summary = "Measure throughput, latency and memory",
    .details = "Prompts are distinct random tokens. Output is of a fixed length, and by default "
               "greedy.\nWith --random-weights, the model's config.json is all that it needs.",
    .groups = GROUP_BENCH | GROUP_SAMPLING | GROUP_SEED | GROUP_REPORT | GROUPS_OPENING |
              GROUP_LAUNCH | GROUP_GENERAL,
    .run = bench,
};
