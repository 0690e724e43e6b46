/* Compares a run with the least time in which the device could have done its work. */
#pragma once

#include "cli/bench/load.h"

/* The least possible time divided by the time taken. A share is NaN if the ceilings are NaN, or if
 * the run does not determine it. */
struct shares {
    double prefill; /* for the time in which some request awaited its first token */
    double decode;  /* for the time in which no request did */
    double output;  /* for the whole run */
};

/* The bytes of the weights that every step reads, whichever experts it picks. */
uint64_t unrouted_bytes(const troupe_info *info);

struct shares shares_of(const struct session *session, const struct measurement *measured,
                        const troupe_ceilings *ceilings);

/* A share above 1 proves that other work slowed the ceilings, or delayed the run's timing. */
static inline bool shares_are_possible(struct shares shares)
{
    return !(shares.prefill > 1 || shares.decode > 1 || shares.output > 1);
}
