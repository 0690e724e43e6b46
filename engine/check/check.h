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

/* These three judge this machine, and need only the placement. */
void check_build(struct check *check);
void check_companions(struct check *check);
void check_shared_memory(struct check *check);

/* The dtype, each rank's share, and the context. */
void check_memory(struct check *check);
/* For two or more ranks on this machine. */
void check_collective(struct check *check);

/* Passes on the host's progress callback, and remembers if that cancels. */
bool check_progress(void *check, const char *phase, uint64_t done, uint64_t total);
