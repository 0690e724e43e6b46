/* The rates at which a workload would run if the device never left its ceilings. */
#pragma once

#include "cli/settings/settings.h"

/* In tokens a second. Each is NaN where the ceilings are, or the workload does not settle it. */
struct limit {
    double prefill; /* of prompts */
    double decode;  /* of output, but for each request's first, in the time of its own steps */
    double output;  /* of all output, in the time of both */
};

struct limit limit_of(const struct workload *workload, const troupe_info *info,
                      const troupe_ceilings *ceilings);
