/* Makes replicas of the ranks that a launcher started, or a hostfile lists. */
#pragma once

#include "cli/settings/settings.h"

/* Sets tensor_parallel. `source` says where the count is from, as in "mpirun started 4 ranks", and
 * `remedy` may add to "Leave it out". */
bool ranks_divide(troupe_options *options, uint32_t count, const char *source, const char *remedy,
                  struct failure *failure);
