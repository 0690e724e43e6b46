/* `troupe bench`: warms the engine up, runs a workload, and reports how it went. */
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "cli/base/console.h"
#include "cli/bench/report.h"
#include "cli/commands/commands.h"

enum {
    WARM_UP_TOKENS = 16,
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

/* The rates are worth having even without their shares, so a failure is only a warning. */
static troupe_ceilings ceilings_measure(const troupe_engine *engine)
{
    troupe_ceilings ceilings = {.size = sizeof ceilings};
    troupe_error *error;
    if (troupe_ceilings_measure(engine, &ceilings, &error) == TROUPE_OK)
        return ceilings;
    console_log(TROUPE_LOG_WARNING, "no shares of the limit: %s", error->message);
    troupe_error_release(error);
    return (troupe_ceilings){sizeof ceilings, NAN, NAN};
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
    /* In this order, since measuring the ceilings takes memory of its own. */
    struct footprint footprint = footprint_read();
    troupe_ceilings ceilings = ceilings_measure(session->engine);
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
    struct measurement *runs = heap_zeroed(session->settings->runs, sizeof *runs);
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
    .groups =
        GROUP_BENCH | GROUP_SAMPLING | GROUP_REPORT | GROUPS_OPENING | GROUP_LAUNCH | GROUP_GENERAL,
    .run = bench,
};
