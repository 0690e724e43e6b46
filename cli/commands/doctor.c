/* `troupe doctor`: has the library check this machine or a plan, and prints what it found. */
#include <string.h>

#include "cli/base/buffer.h"
#include "cli/base/console.h"
#include "cli/cluster/host_commands.h"
#include "cli/cluster/replicas.h"
#include "cli/commands/commands.h"
#include "cli/commands/session.h"
#include "cli/hub/hub.h"

static const char *const verdict_names[] = {
    [TROUPE_VERDICT_OK] = "ok",
    [TROUPE_VERDICT_WARNING] = "warning",
    [TROUPE_VERDICT_FAILURE] = "failure",
};

/* Both forms of output are made from `checks` and `hosts`, so they say the same. */
struct diagnosis {
    troupe_verdict verdict;
    json_t *checks;
    json_t *hosts;
};

static void finding_add(struct diagnosis *diagnosis, const troupe_finding *finding)
{
    if (finding->verdict > diagnosis->verdict)
        diagnosis->verdict = finding->verdict;
    json_t *message = json_string_lossy(finding->message, strlen(finding->message));
    json_array_append_new(diagnosis->checks,
                          json_pack("{ss ss so}", "check", finding->check, "verdict",
                                    verdict_names[finding->verdict], "message", message));
}

static json_t *known(uint64_t count)
{
    return count ? json_integer((json_int_t)count) : json_null();
}

static json_t *share_json(const troupe_share *share)
{
    return json_pack("{ss si si so so so so sb}", "device", share->device, "heads",
                     (int)share->heads, "kv_heads", (int)share->kv_heads, "weight_bytes",
                     known(share->weight_bytes), "workspace_bytes", known(share->workspace_bytes),
                     "kv_bytes", known(share->kv_bytes), "free_bytes", known(share->free_bytes),
                     "is_estimate", share->is_estimate);
}

static char *json_write(const struct diagnosis *diagnosis, const troupe_report *report)
{
    json_t *ranks = alloc_check(json_array());
    for (size_t i = 0; i < report->share_count; i++)
        json_array_append_new(ranks, share_json(report->shares[i]));
    json_t *whole =
        json_pack("{ss sO so so so sO}", "verdict", verdict_names[diagnosis->verdict], "checks",
                  diagnosis->checks, "ranks", ranks, "max_context", known(report->max_context),
                  "kv_tokens", known(report->kv_tokens), "hosts", diagnosis->hosts);
    return json_to_text(alloc_check(whole), 0);
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static char *text_write(const struct diagnosis *diagnosis, const struct settings *settings)
{
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(diagnosis->checks); i++) {
        const json_t *check = json_array_get(diagnosis->checks, i);
        buffer_format(&text, "%s%-8s %-14s %s", i ? "\n" : "", text_at(check, "verdict"),
                      text_at(check, "check"), text_at(check, "message"));
    }
    for (size_t i = 0; i < json_array_size(diagnosis->hosts); i++) {
        const json_t *host = json_array_get(diagnosis->hosts, i);
        const json_t *commands = json_object_get(host, "commands");
        buffer_format(&text, "\n\nOn %s:", text_at(host, "host"));
        for (size_t j = 0; j < json_array_size(commands); j++)
            buffer_format(&text, "\n  %s", json_string_value(json_array_get(commands, j)));
    }
    if (json_array_size(diagnosis->hosts) > 1 && !settings->cluster_key_path)
        buffer_format(&text, "\n\nGive every host the same TROUPE_CLUSTER_KEY, such as one from "
                             "`openssl rand -hex 32`.");
    return text.bytes;
}

/* `absence` says why the model was not found, or is NULL. A missing default model is only a
 * warning. */
static bool report_print(const troupe_report *report, const struct settings *settings,
                         const struct hostfile *hostfile, const char *absence,
                         struct failure *failure)
{
    struct diagnosis diagnosis = {.checks = alloc_check(json_array())};
    for (size_t i = 0; i < report->finding_count; i++)
        finding_add(&diagnosis, report->findings[i]);
    bool is_named = settings_gave(settings, &settings->options.model);
    if (absence)
        finding_add(&diagnosis,
                    &(troupe_finding){is_named ? TROUPE_VERDICT_FAILURE : TROUPE_VERDICT_WARNING,
                                      "model", absence});
    bool is_valid = diagnosis.verdict != TROUPE_VERDICT_FAILURE;
    diagnosis.hosts = is_valid && report->share_count
                          ? host_commands(hostfile, settings, report->shares[0]->is_gpu)
                          : alloc_check(json_array());
    SCOPED char *text =
        settings->json ? json_write(&diagnosis, report) : text_write(&diagnosis, settings);
    json_decref(diagnosis.checks);
    json_decref(diagnosis.hosts);
    return console_write_line(text, failure) && (is_valid || fail_quietly(failure));
}

static bool hosts_read(struct hostfile *hostfile, struct settings *settings,
                       struct failure *failure)
{
    if (!hostfile_read(hostfile, settings->hostfile_path, failure))
        return false;
    char source[256];
    snprintf(source, sizeof source, "%.200s has %u slots", settings->hostfile_path,
             hostfile->slots);
    return ranks_divide(&settings->options, hostfile->slots, source, "", failure);
}

static bool examine(const struct settings *given, struct failure *failure)
{
    struct settings planned = *given;
    struct settings *settings = &planned;
    struct hostfile hostfile = {0};
    if (settings->hostfile_path && !hosts_read(&hostfile, settings, failure))
        return false;
    struct failure absence;
    SCOPED char *folder = hub_resolve(settings->options.model, NEED_CONFIG, &absence);
    if (!folder && absence.status == TROUPE_CANCELLED)
        return fail_quietly(failure);

    troupe_options options = session_options(settings, folder);
    troupe_report *report;
    troupe_error *error;
    troupe_status status =
        hostfile.slots || settings->device_bytes
            ? troupe_check_plan(&options, settings->device_bytes, &report, &error)
            : troupe_check(&options, &report, &error);
    if (status != TROUPE_OK)
        return session_fail(failure, error);
    bool ok = report_print(report, settings, &hostfile, folder ? NULL : absence.message, failure);
    troupe_report_release(report);
    return ok;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Check the machine, settings and placement, or plan a cluster",
    .details = "Give it the flags that you would run with. It loads and downloads no weights, and\n"
               "needs only config.json. A failure among its checks makes the exit status 1.",
    .groups = GROUP_PLAN | GROUP_REPORT | GROUPS_OPENING | GROUP_GENERAL,
    .run = examine,
};
