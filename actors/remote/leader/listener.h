/* Listens on the leader's port for workers. A connection is untrusted until it has proved that it
 * has the cluster key and the model. Until then it cannot delay another or affect the group. */
#pragma once

#include "actors/remote/wire/handshake.h"
#include "runtime/address.h"
#include "runtime/timeout_clock.h"

enum {
    LISTENER_CONNECTIONS = 32,
    LISTENER_DESCRIPTORS = 1 + LISTENER_CONNECTIONS,
};

struct connection {
    struct link link;
    struct address_text peer;
    struct handshake handshake;
    uint64_t due_ns;
    struct join join;
};

struct listener_config {
    const char *address;
    const troupe_allocator *allocator;
    struct log log;
    const struct timeout_clock *clock;
    struct cluster_key key;
    struct identity identity;
    const char *overrides; /* of the leader's model */
};

/* Closed when zeroed. */
struct listener {
    struct listener_config config;
    bool is_open;
    int fd;
    uint64_t paused_until_ns; /* after running out of descriptors */
    struct connection connections[LISTENER_CONNECTIONS];
    struct error refusal; /* why a real worker was last refused */
};

bool listener_open(struct listener *listener, struct listener_config config, struct error *error);
void listener_close(struct listener *listener);

/* Advances the handshakes, and returns a connection that has completed one, or NULL. The caller
 * must take over that connection's link, or refuse it. */
struct connection *listener_next(struct listener *listener);
void listener_refuse(struct listener *listener, struct connection *connection,
                     const struct error *error);

/* Fills LISTENER_DESCRIPTORS entries for poll. */
void listener_pollfds(const struct listener *listener, struct pollfd *descriptors);
/* On the timeout clock. */
uint64_t listener_due_ns(const struct listener *listener);
