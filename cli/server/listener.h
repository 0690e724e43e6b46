/* Accepts connections, up to a limit. */
#pragma once

#include <event2/event.h>

#include "cli/server/connection.h"
#include "cli/server/tls.h"

struct listener {
    struct connections *connections;
    struct evconnlistener *socket;
    struct event *pause;
    SSL_CTX *tls;  /* or NULL */
    uint32_t most; /* that are served; a few more are accepted, for probes and to be told */
    char *url;
};

/* Close it even if this fails. */
bool listener_open(struct listener *listener, struct event_base *base,
                   struct connections *connections, struct failure *failure);
void listener_close(struct listener *listener);
/* For when a connection has closed. */
void listener_resume(struct listener *listener);
