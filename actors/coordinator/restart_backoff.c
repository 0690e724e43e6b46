/* A replica that is lost too often pauses before each new try, twice as long each time, as every
 * try delays the requests that it is given. */
#include "actors/coordinator/restart_backoff.h"

#include "runtime/clock.h"
#include "runtime/integer.h"

#define MIN_PAUSE_NS NS_PER_S

enum {
    MAX_DOUBLINGS = 10,
};

bool losses_count(struct loss_record *record, const struct timeouts *timeouts, uint64_t now_ns)
{
    if (record->working_ns - record->ready_ns > timeouts->recovery_ns)
        record->in_a_row = 0;
    record->working_ns = record->ready_ns;
    if (++record->in_a_row <= GROUP_MAX_LOSSES)
        return false;
    uint32_t doublings = MIN(record->in_a_row - GROUP_MAX_LOSSES - 1, MAX_DOUBLINGS);
    record->retry_ns = now_ns + (MIN_PAUSE_NS << doublings);
    return true;
}
