/* One table of figures, and the two ways to print it. */
#include "cli/bench/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/base/console.h"
#include "cli/bench/roofline.h"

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

/* Uses the nearest-rank method, and sorts the samples. */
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

/* The least that had to be read: each step's weights once, and each token's context once. */
static double bytes_per_s(const struct work *work, const troupe_info *info)
{
    double bytes = (double)work->steps * (double)unrouted_bytes(info) +
                   (double)work->experts_read * (double)info->expert_bytes + work->attention.bytes;
    return work->output_tokens ? bytes / work->duration_s : NAN;
}

/* The experts that a step read in a layer, on average. Not finite if the model has none. */
static double experts_per_layer(const struct work *work, const troupe_info *info)
{
    return (double)work->experts_read / ((double)work->steps * info->expert_layers);
}

static char *report_as_text(const struct session *session, const struct figure *figures)
{
    const struct workload *workload = &session->settings->workload;
    struct buffer text = {0};
    const troupe_info *info = session->info;
    buffer_format(&text, "%s on %s, %s", session->settings->options.model, info->device,
                  info->dtype);
    if (strcmp(info->quantization, "none") != 0)
        buffer_format(&text, " with %s weights", info->quantization);
    if (strcmp(info->kv_dtype, "fp8") == 0)
        buffer_format(&text, ", KV in fp8");
    buffer_format(&text, "\n%u x (%u tokens in, %u out)", workload->requests,
                  workload->input_tokens, workload->output_tokens);
    if (workload->concurrency)
        buffer_format(&text, ", %u at once", workload->concurrency);
    if (workload->rate_per_s > 0)
        buffer_format(&text, ", arriving at %g a second", workload->rate_per_s);
    if (session->settings->request.temperature > 0)
        buffer_format(&text, ", sampled at temperature %g", session->settings->request.temperature);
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
    json_t *report = alloc_check(json_pack(
        "{so ss ss ss ss sI sI sI so so sI sI}", "model", json_string_lossy(model, strlen(model)),
        "device", session->info->device, "dtype", session->info->dtype, "quantization",
        session->info->quantization, "kv_dtype", session->info->kv_dtype, "input",
        (json_int_t)workload->input_tokens, "output", (json_int_t)workload->output_tokens,
        "requests", (json_int_t)workload->requests, "concurrency",
        workload->concurrency ? json_integer(workload->concurrency) : json_null(), "rate",
        workload->rate_per_s > 0 ? json_real(workload->rate_per_s) : json_null(), "prompt_tokens",
        (json_int_t)measurement->prompt_tokens, "output_tokens",
        (json_int_t)measurement->whole.output_tokens));
    for (const struct figure *figure = figures; figure->key; figure++)
        json_object_set_new(report, figure->key,
                            isfinite(figure->value) ? json_real(figure->value) : json_null());
    json_object_set_new(report, "output_digest",
                        json_sprintf("%016" PRIx64, measurement->output_digest));
    json_object_set_new(report, "stats", session_stats(session));
    return json_to_text(report, 0);
}

static struct shares shares_check(struct shares shares)
{
    if (shares_are_possible(shares))
        return shares;
    console_log(TROUPE_LOG_WARNING,
                "no shares of the limit: the run was faster than the ceilings allow, so other work "
                "must have disturbed their timing. Run it again on an idle device");
    return (struct shares){NAN, NAN, NAN};
}

bool report_print(const struct session *session, struct measurement *measured,
                  const struct footprint *footprint, const troupe_ceilings *ceilings,
                  struct failure *failure)
{
    const troupe_info *info = session->info;
    const struct work *whole = &measured->whole;
    double prompt = (double)measured->prompt_tokens / whole->duration_s;
    double prefill = (double)measured->prompt_tokens / measured->prefill.duration_s;
    double decode = tokens_per_s(&measured->decode);
    double output = tokens_per_s(whole);
    struct shares shares = shares_check(shares_of(session, measured, ceilings));
    double fp8_flops_per_s = ceilings->fp8_flops_per_s > 0 ? ceilings->fp8_flops_per_s : NAN;
    double cache_bytes = ceilings->cache_bytes ? (double)ceilings->cache_bytes : NAN;
    struct buffer *first = &measured->first_token_s;
    struct buffer *between = &measured->between_tokens_s;
    const struct figure figures[] = {
        {"startup_s", "Start-up", session->open_s, "s", 1},
        {"duration_s", "Duration", whole->duration_s, "s", 1},
        {"output_tokens_per_s", "Output", output, "tokens/s", 1},
        {"output_share", "  of the limit", shares.output, "%", 0.01},
        {"prompt_tokens_per_s", "Prompt", prompt, "tokens/s", 1},
        {"prefill_tokens_per_s", "Prompt, while prefilling", prefill, "tokens/s", 1},
        {"prefill_share", "  of the limit", shares.prefill, "%", 0.01},
        {"decode_tokens_per_s", "Decode, without prefill", decode, "tokens/s", 1},
        {"decode_share", "  of the limit", shares.decode, "%", 0.01},
        {"first_token_p50_ms", "Time to first token, p50", percentile_ms(first, 50), "ms", 1},
        {"first_token_p99_ms", "Time to first token, p99", percentile_ms(first, 99), "ms", 1},
        {"between_tokens_p50_ms", "Time between tokens, p50", percentile_ms(between, 50), "ms", 1},
        {"between_tokens_p99_ms", "Time between tokens, p99", percentile_ms(between, 99), "ms", 1},
        {"bytes_per_s", "Weights and KV read", bytes_per_s(whole, info), "GB/s", 1e9},
        {"decode_bytes_per_s", "The same, without prefill", bytes_per_s(&measured->decode, info),
         "GB/s", 1e9},
        {"prefill_experts", "Experts a layer, prefill", experts_per_layer(&measured->prefill, info),
         "a step", 1},
        {"decode_experts", "Experts a layer, decode", experts_per_layer(&measured->decode, info),
         "a step", 1},
        {"ceiling_bytes_per_s", "Ceiling of reading", ceilings->read_bytes_per_s, "GB/s", 1e9},
        {"ceiling_flops_per_s", "Ceiling of arithmetic", ceilings->flops_per_s, "GFLOP/s", 1e9},
        {"ceiling_fp8_flops_per_s", "The same, in FP8", fp8_flops_per_s, "GFLOP/s", 1e9},
        {"cache_bytes", "Device's caches", cache_bytes, "MiB", 0x1p20},
        {"host_peak_bytes", "Host memory, peak", footprint->peak_bytes, "MiB", 0x1p20},
        {"host_beyond_files_bytes", "Host memory, beyond files", footprint->beyond_files_bytes,
         "MiB", 0x1p20},
        {"device_bytes", "Device memory, reserved", (double)info->device_bytes, "MiB", 0x1p20},
        {0},
    };
    SCOPED char *text = session->settings->json ? report_as_json(session, measured, figures)
                                                : report_as_text(session, figures);
    return console_write_line(text, failure);
}
