/* Chooses this process's role, leader or worker, when a launcher has started several with one
 * command line. */
#pragma once

#include "cli/settings/settings.h"

/* Without a launcher, runs the command unchanged. Rank 0 runs it as the leader, and any other rank
 * runs a worker instead. */
bool role_run(const struct settings *settings, struct failure *failure);
