/* Sets a run against the least time in which the device could have done its work. */
#pragma once

#include "cli/bench/load.h"

/* The least time over the time taken. Each is NaN where the ceilings are, or where the run does not
 * settle it. */
struct shares {
    double prefill; /* of the time in which a request awaited its first token */
    double decode;  /* of the time in which none did */
    double output;  /* of the whole run */
};

struct shares shares_of(const struct session *session, const struct measurement *measured,
                        const troupe_ceilings *ceilings);

/* A share above 1 proves that other work slowed the ceilings, or delayed the run's timing. */
static inline bool shares_are_possible(struct shares shares)
{
    return !(shares.prefill > 1 || shares.decode > 1 || shares.output > 1);
}
