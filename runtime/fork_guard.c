/* Compares process ids. That needs no global and no pthread_atfork handler, and also sees the forks
 * that run no handlers. */
#include "runtime/fork_guard.h"

#include <unistd.h>

const struct error error_forked = {
    TROUPE_FORKED,
    .message = "this was opened before a fork, and only the parent can use it. Open it after the "
               "fork, in the process that needs it"};

struct fork_guard fork_guard_new(void)
{
    return (struct fork_guard){getpid()};
}

bool fork_guard_passes(struct fork_guard fork_guard)
{
    return fork_guard.process == getpid();
}

bool fork_guard_check(struct fork_guard fork_guard, struct error *error)
{
    if (fork_guard_passes(fork_guard))
        return true;
    *error = error_forked;
    return false;
}
