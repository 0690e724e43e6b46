/* Worker supervisor: a worker's own process. Its rank is a child, as the leader's are, so that it
 * can have its own environment and can be started afresh. The worker supervisor passes frames
 * between that child and the leader, and keeps a heartbeat with each. */
#pragma once

#include "actors/remote/rank_process.h"
#include "actors/remote/wire/frames.h"

enum worker_exit {
    WORKER_DONE,         /* the leader has finished with the group */
    WORKER_FAILED,       /* this rank or the group has, or the host cancelled */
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

/* Fills `error` unless it is done. If the fault is on this side, it has told the leader. The child
 * has ended, and the leader's link is the caller's to close. */
enum worker_exit worker_supervisor_run(const struct worker_supervisor_config *config,
                                       struct error *error);
