/* What every actor is given at open. None of it changes afterwards. */
#pragma once

#include "actors/messages/group.h"
#include "actors/messages/request.h"
#include "actors/stats.h"
#include "runtime/log.h"

/* Seconds that a preempted sequence costs by each way of getting its KV back. */
struct resume_costs {
    double swap_per_token;
    double recompute_per_token;
    double recompute_per_token_pair; /* attention's part, which grows with the square */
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
