/* Starts troupe-rank, the program that runs each rank that is not in the host's own process. */
#pragma once

#include "model/checkpoint/snapshot.h"
#include "model/model.h"
#include "runtime/child.h"
#include "runtime/clock.h"
#include "runtime/file.h"
#include "runtime/link.h"

/* A child sends no heartbeat until it has started, and has read the model's headers. */
#define RANK_PROCESS_START_NS (10 * NS_PER_S)

enum {
    RANK_PROCESS_CLOSING_WAIT_MS = 10000, /* for a killed child to release its device */
};

/* What is needed to start a child. A leader or a worker has one, and starts all its children from
 * it. */
struct rank_process {
    struct path program;
    struct path folder; /* only for error messages; a child opens no file in it */
    struct snapshot_export snapshot;
    bool random_weights;
};

bool rank_process_find(struct path *program, struct error *error);
/* `model` was opened from `folder`, and must stay open while children may be started. */
bool rank_process_init(struct rank_process *process, struct model *model, const char *folder,
                       bool random_weights, struct error *error);
bool rank_process_start(struct rank_process *process, char *device, struct child *child,
                        struct link *link, const troupe_allocator *allocator, struct error *error);
/* For a child whose link has broken: puts how it exited in `error`, if that is known. */
void rank_process_explain_exit(struct child *child, const struct link *link, struct error *error);
