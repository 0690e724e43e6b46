/* A child process at the other end of a socket. The host program may reap children that are not
 * its own, or ignore SIGCHLD: that costs only the words on how this one ended. */
#pragma once

#include <sys/types.h>

#include "runtime/error.h"

enum {
    CHILD_SOCKET = 3, /* the child's end */
};

struct child {
    pid_t pid;       /* 0 once it is known to have ended */
    char ending[64]; /* "was killed by signal 9", or empty */
};

/* `arguments` start with the program's path. It has no stdin or stdout, and a process group of its
 * own, so that Ctrl-C reaches only the host. It inherits `fds`, which are above CHILD_SOCKET, under
 * the same numbers. */
bool child_start(struct child *child, char *const *arguments, const int *fds, size_t fd_count,
                 int *socket, struct error *error);
/* Whether it has ended, or does within the timeout. Accepts a zeroed child. */
bool child_await(struct child *child, uint64_t timeout_ms);
void child_kill(struct child *child);
