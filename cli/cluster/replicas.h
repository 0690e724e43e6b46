/* Divides into replicas the ranks that a launcher started, or that a hostfile lists. */
#pragma once

#include "cli/settings/settings.h"

/* Sets tensor_parallel. Two arguments go into error messages: `source` says where the count is
 * from, as in "mpirun started 4 ranks", and `remedy` follows the words "Leave it out". */
bool ranks_divide(troupe_options *options, uint32_t count, const char *source, const char *remedy,
                  struct failure *failure);
