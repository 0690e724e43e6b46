/* Compares process ids. That needs no global and no pthread_atfork handler, and also sees the forks
 * that run no handlers. */
#include "runtime/origin.h"

#include <unistd.h>

const struct error error_forked = {
    TROUPE_FORKED,
    .message = "this was opened before a fork, and only the parent can use it. Open it after the "
               "fork, in the process that needs it"};

struct origin origin_here(void)
{
    return (struct origin){getpid()};
}

bool origin_is_here(struct origin origin)
{
    return origin.process == getpid();
}

bool origin_check(struct origin origin, struct error *error)
{
    if (origin_is_here(origin))
        return true;
    *error = error_forked;
    return false;
}
