/* A rank in a process of its own: an executor on its thread, and on the caller's a stand-in for the
 * coordinator, which turns frames into messages and back. That one is never held up by the device,
 * so heartbeats go on through a long load or step. */
#pragma once

#include "actors/link/frames.h"

enum parting {
    PARTING_DONE,   /* the leader has finished with the group */
    PARTING_FAILED, /* this rank or the group has, or the host cancelled */
    PARTING_CUT,    /* the link is gone, and the leader may still be there */
};

struct worker_config {
    struct link *link;
    struct welcome welcome;
    const char *device;
    struct model *model; /* which gets sliced */
    const troupe_allocator *allocator;
    struct log log;
    struct progress progress; /* called on the caller's thread, several times a second */
    bool logs_to_leader;
};

struct worker;

/* NULL on failure. */
struct worker *worker_open(const struct worker_config *config, struct error *error);
/* Fills `error` unless it is done. If the fault is its own, it has told the leader. */
enum parting worker_serve(struct worker *worker, struct error *error);
/* Waits for the device, so a process with nothing else to do had better just exit. */
void worker_close(struct worker *worker);
