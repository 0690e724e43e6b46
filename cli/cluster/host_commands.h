/* The commands that would run a plan. */
#pragma once

#include "cli/cluster/hostfile.h"
#include "cli/settings/settings.h"

/* Returns an array of {"host", "slots", "commands"}. The first host runs the leader, on all of its
 * slots. Each slot of the other hosts runs a worker. */
json_t *host_commands(const struct hostfile *hostfile, const struct settings *settings,
                      bool on_gpus);
