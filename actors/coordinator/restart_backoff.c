/* A replica that is lost too often backs off exponentially, because each failed attempt delays the
 * requests that were routed to it. */
#include "actors/coordinator/restart_backoff.h"

#include "runtime/clock.h"
#include "runtime/integer.h"

#define MIN_PAUSE_NS NS_PER_S

enum {
    MAX_DOUBLINGS = 10,
};

bool backoff_count_loss(struct restart_backoff *backoff, const struct timeouts *timeouts,
                        uint64_t now_ns)
{
    if (backoff->working_ns - backoff->ready_ns > timeouts->recovery_ns)
        backoff->losses_in_a_row = 0;
    backoff->working_ns = backoff->ready_ns;
    if (++backoff->losses_in_a_row <= GROUP_MAX_LOSSES)
        return false;
    uint32_t doublings = MIN(backoff->losses_in_a_row - GROUP_MAX_LOSSES - 1, MAX_DOUBLINGS);
    backoff->retry_ns = now_ns + (MIN_PAUSE_NS << doublings);
    return true;
}
