/* A child process at the other end of a socket. The host program may reap this child, or ignore
 * SIGCHLD. The only effect is that its ending may stay unknown. */
#pragma once

#include <sys/types.h>

#include "runtime/error.h"

enum {
    CHILD_SOCKET = 3, /* the descriptor of the socket in the child */
};

struct child {
    pid_t pid; /* 0 once the child is known to have ended */
    char ending[64];
};

/* `arguments` start with the program's path. The child has no stdin or stdout. It has its own
 * process group, so that Ctrl-C reaches only the host. It inherits `fds`, which must be above
 * CHILD_SOCKET, under the same numbers. */
bool child_start(struct child *child, char *const *arguments, const int *fds, size_t fd_count,
                 int *socket, struct error *error);
/* True if the child has ended, or ends within the timeout. Accepts a zeroed child. */
bool child_await(struct child *child, uint64_t timeout_ms);
/* Such as "was killed by signal 9", or NULL if the child has not started to exit. Never waits. */
const char *child_ending(struct child *child);
void child_kill(struct child *child);
