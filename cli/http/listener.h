/* Accepts connections. At its limit it closes the one that has been idle longest, so idle
 * connections never keep a new one out. */
#pragma once

#include <event2/event.h>

#include "cli/http/connection.h"
#include "cli/http/tls.h"

struct listener {
    struct connections *connections;
    struct evconnlistener *socket;
    struct event *pause;
    SSL_CTX *tls;      /* or NULL */
    uint32_t max;      /* the most connections that may be admitted */
    uint32_t capacity; /* a few more than `max`, for health probes and refusals */
    uint32_t accepted;
    double next_poll_s;
    char *url;
};

/* Close it even if this fails. */
bool listener_open(struct listener *listener, struct event_base *base,
                   struct connections *connections, struct failure *failure);
void listener_close(struct listener *listener);
/* Call it during a long turn of the event loop. Every so often, it accepts the waiting
 * connections. */
void listener_poll(struct listener *listener);
