/* The part that this process plays when a launcher has started several on one command line. */
#pragma once

#include "cli/settings/settings.h"

/* Runs the command: as it is without a launcher, as the leader on rank 0, and on any other rank as
 * a worker in its place. */
bool role_play(const struct settings *settings, struct failure *failure);
