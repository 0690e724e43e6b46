/* A report owns all that it points to, and its own copy of the allocator. */
#include "engine/check/report.h"

#include <stdarg.h>
#include <string.h>

#include "runtime/c_locale.h"
#include "runtime/heap.h"
#include "runtime/host_buffer.h"
#include "runtime/integer.h"

struct report *report_new(const troupe_allocator *allocator)
{
    struct report *report = host_buffer_new(allocator, sizeof *report);
    if (!report)
        return NULL;
    report->allocator = *allocator;
    report->arena.allocator = &report->allocator;
    report->shown.findings = report->findings;
    report->shown.shares = report->shares;
    return report;
}

static const char *text_keep(struct report *report, const char *text)
{
    return arena_copy(&report->arena, text, strlen(text));
}

void report_add(struct report *report, troupe_verdict verdict, const char *check,
                const char *format, ...)
{
    char message[2 * ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    c_locale_format(message, sizeof message, format, arguments);
    va_end(arguments);
    troupe_finding finding = {verdict, text_keep(report, check), text_keep(report, message)};
    report->findings[report->shown.finding_count++] =
        arena_copy(&report->arena, &finding, sizeof finding);
    report->shown.verdict = MAX(report->shown.verdict, verdict);
}

bool report_fail(struct report *report, const char *check, const struct error *error)
{
    report_add(report, TROUPE_VERDICT_FAILURE, check, "%s", error->message);
    return false;
}

void report_add_share(struct report *report, troupe_share share)
{
    share.device = text_keep(report, share.device);
    report->shares[report->shown.share_count++] = arena_copy(&report->arena, &share, sizeof share);
}

void troupe_report_release(troupe_report *report)
{
    if (!report)
        return;
    struct report *whole = OWNER_OF(report, struct report, shown);
    arena_free(&whole->arena);
    host_buffer_free(whole);
}
