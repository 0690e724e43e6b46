/* The report that troupe_check gives the host, as it is written. */
#pragma once

#include "actors/messages/group.h"
#include "runtime/arena.h"

enum {
    REPORT_MAX_FINDINGS = ENGINE_MAX_RANKS + 32,
};

/* A lack of memory is remembered in the arena, so a writer can check once. */
struct report {
    troupe_report shown;
    troupe_allocator allocator;
    struct arena arena;
    const troupe_finding *findings[REPORT_MAX_FINDINGS];
    const troupe_share *shares[ENGINE_MAX_RANKS];
};

/* NULL on failure. */
struct report *report_new(const troupe_allocator *allocator);

PRINTF_LIKE(4)
void report_add(struct report *report, troupe_verdict verdict, const char *check,
                const char *format, ...);
/* False, as error_set is. */
bool report_fail(struct report *report, const char *check, const struct error *error);
void report_add_share(struct report *report, troupe_share share);

#define report_ok(report, ...) report_add(report, TROUPE_VERDICT_OK, __VA_ARGS__)
#define report_warn(report, ...) report_add(report, TROUPE_VERDICT_WARNING, __VA_ARGS__)

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
