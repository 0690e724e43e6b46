/* The leader's port. Whoever connects is a guest until it has proved the key and the model, and no
 * guest can hold up another or harm the group. */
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

/* Closed when zeroed. The fields above the gap are the owner's to set first. */
struct listener {
    const troupe_allocator *allocator;
    struct log log;
    const struct timeout_clock *clock;
    struct cluster_key key;
    struct identity identity;

    bool is_open;
    int listener;
    uint64_t paused_until_ns; /* after running out of descriptors */
    struct connection connections[LISTENER_CONNECTIONS];
    struct error refusal; /* the last of a guest that was a worker */
};

bool listener_open(struct listener *listener, const char *address, struct error *error);
void listener_close(struct listener *listener);

/* Hears the guests, until one has proved itself or none can. The caller must take that one's link,
 * or refuse it. */
struct connection *listener_next(struct listener *listener);
void listener_refuse(struct listener *listener, struct connection *connection,
                     const struct error *error);

/* Fills LOBBY_DESCRIPTORS of them. */
void listener_interests(const struct listener *listener, struct pollfd *descriptors);
/* By the watch. */
uint64_t listener_due_ns(const struct listener *listener);
