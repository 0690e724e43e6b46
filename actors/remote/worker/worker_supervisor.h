/* The main loop of `troupe worker`. Its rank is a child process, so that the rank can have its own
 * environment and can be restarted. The supervisor forwards frames between that child and the
 * leader, and exchanges heartbeats with each. */
#pragma once

#include "actors/remote/rank_process.h"
#include "actors/remote/wire/frames.h"

enum worker_exit {
    WORKER_DONE,         /* the leader closed normally */
    WORKER_FAILED,       /* this rank or its group failed, or the host cancelled */
    WORKER_DISCONNECTED, /* the link or the child is gone, and it is worth joining again */
};

struct worker_supervisor_config {
    struct link *leader;
    struct welcome welcome;
    struct rank_process *rank_process;
    char *device;
    const troupe_allocator *allocator;
    struct log log;
    struct progress progress; /* called several times a second */
};

/* Fills `error` unless it returns WORKER_DONE. If the fault is on this side, the leader has been
 * told. On return the child has exited, and the caller must close the leader's link. */
enum worker_exit worker_supervisor_run(const struct worker_supervisor_config *config,
                                       struct error *error);
