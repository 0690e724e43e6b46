/* Accepts connections. At its limit it closes the one that has been idle longest, so that idle ones
 * never keep another out. */
#pragma once

#include <event2/event.h>

#include "cli/server/connection.h"
#include "cli/server/tls.h"

struct listener {
    struct connections *connections;
    struct evconnlistener *socket;
    struct event *pause;
    SSL_CTX *tls;      /* or NULL */
    uint32_t most;     /* that are admitted */
    uint32_t capacity; /* a few more, for probes and to be told */
    uint32_t accepted;
    double next_poll_s;
    char *url;
};

/* Close it even if this fails. */
bool listener_open(struct listener *listener, struct event_base *base,
                   struct connections *connections, struct failure *failure);
void listener_close(struct listener *listener);
/* For the middle of a long turn of the loop: every so often, accepts those that are waiting. */
void listener_poll(struct listener *listener);
