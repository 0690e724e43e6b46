/* The commands that would run a plan. */
#pragma once

#include "cli/cluster/hostfile.h"
#include "cli/settings/settings.h"

/* An array of {"host", "slots", "commands"}. The first host leads, with all of its slots, and each
 * slot of the others is a worker. */
json_t *host_commands(const struct hostfile *hostfile, const struct settings *settings,
                      bool on_gpus);
