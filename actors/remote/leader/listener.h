/* The leader's port. Whoever connects is a guest until it has proved the key and the model, and no
 * guest can hold up another or harm the group. */
#pragma once

#include "actors/remote/wire/handshake.h"
#include "runtime/address.h"
#include "runtime/watch.h"

enum {
    LOBBY_GUESTS = 32,
    LOBBY_DESCRIPTORS = 1 + LOBBY_GUESTS,
};

struct guest {
    struct link link;
    struct address_text peer;
    struct handshake handshake;
    uint64_t due_ns;
    struct join join;
};

/* Closed when zeroed. The fields above the gap are the owner's to set first. */
struct lobby {
    const troupe_allocator *allocator;
    struct log log;
    const struct watch *watch;
    struct cluster_key key;
    struct identity identity;

    bool is_open;
    int listener;
    uint64_t deaf_until_ns; /* after running out of descriptors */
    struct guest guests[LOBBY_GUESTS];
    struct error refusal; /* the last of a guest that was a worker */
};

bool lobby_open(struct lobby *lobby, const char *address, struct error *error);
void lobby_close(struct lobby *lobby);

/* Hears the guests, until one has proved itself or none can. The caller must take that one's link,
 * or refuse it. */
struct guest *lobby_next(struct lobby *lobby);
void lobby_refuse(struct lobby *lobby, struct guest *guest, const struct error *error);

/* Fills LOBBY_DESCRIPTORS of them. */
void lobby_interests(const struct lobby *lobby, struct pollfd *descriptors);
/* By the watch. */
uint64_t lobby_due_ns(const struct lobby *lobby);
