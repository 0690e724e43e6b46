/* The address at which the ranks of a launch connect. Each rank derives the same one by itself. */
#pragma once

#include "cli/cluster/launcher.h"

/* The address that rank 0 listens on, or that another rank connects to. `listen` is the value of
 * --listen, or NULL. The caller frees the result. */
char *rendezvous_address(const struct launch *launch, const char *listen, struct failure *failure);

/* HOST:PORT, with brackets around an IPv6 host. The caller frees it. */
char *host_port_join(const char *host, const char *port);
