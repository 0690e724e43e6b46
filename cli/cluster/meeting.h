/* Where the ranks of a launch meet. Each works it out alone, and all come to the same answer. */
#pragma once

#include "cli/cluster/launcher.h"

/* What rank 0 listens on, or another rank connects to. `listen` is the flag, or NULL. The caller
 * frees it. */
char *meeting_address(const struct launch *launch, const char *listen, struct failure *failure);

/* HOST:PORT, with brackets around an IPv6 host. The caller frees it. */
char *meeting_join(const char *host, const char *port);
