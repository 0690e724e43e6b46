/* What the parts of troupe_check share. Each adds its findings to the report. */
#pragma once

#include "engine/check/report.h"
#include "engine/placement.h"
#include "model/model.h"

struct check {
    const troupe_options *options;
    struct report *report;
    struct placement placement; /* a plan has no devices of this machine */
    bool on_cpu;
    uint64_t planned_bytes; /* of each device that is not here; 0 if unknown */
    bool has_weights;
    struct model *model; /* whole */
    bool is_cancelled;
};

/* A troupe_progress_fn. It calls the host's callback, and remembers if that cancels. */
bool check_progress(void *check, const char *phase, uint64_t done, uint64_t total);
