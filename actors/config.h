/* The configuration that every actor is given when the engine opens. It never changes afterwards.
 */
#pragma once

#include "actors/messages/group.h"
#include "actors/messages/request.h"
#include "actors/stats.h"
#include "runtime/log.h"

/* What it costs, in seconds, to get a preempted sequence's KV back in each way. */
struct resume_costs {
    double swap_per_token;
    double recompute_per_token;
    double recompute_per_token_pair; /* for attention, which grows with the square of the length */
};

struct actor_config {
    const troupe_allocator *allocator;
    struct log log;
    struct limits limits;
    struct vocabulary vocabulary;
    struct resume_costs costs;
    struct timeouts timeouts;
    struct transports transports;
    struct stats *stats;
};
