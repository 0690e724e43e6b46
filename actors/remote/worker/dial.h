/* A worker's side of joining. */
#pragma once

#include "actors/remote/wire/handshake.h"

struct dial {
    const char *leader;
    struct cluster_key key;
    struct join join; /* but for its greeting and proof */
    const troupe_allocator *allocator;
    struct progress progress; /* which can stop it */
};

enum dial_outcome {
    DIAL_WELCOMED,
    DIAL_REFUSED,    /* and would be again; or stopped */
    DIAL_UNPROVEN,   /* another key, version or protocol; or else the handshake was damaged */
    DIAL_NO_LEADER,  /* its host is there, but nothing listens */
    DIAL_UNANSWERED, /* for any reason that may pass */
};

/* One try, of a few seconds at most. The link is open only if it was welcomed. */
enum dial_outcome dial_try(const struct dial *dial, struct link *link, struct welcome *welcome,
                           struct error *error);
/* Fails if the host wants the worker to stop. */
bool dial_check_cancel(const struct progress *progress, struct error *error);
/* All that a child has to do, in this order, as its link is there from the start. */
bool snapshot_await(struct link *link, struct buffer *snapshot, struct error *error);
bool welcome_await(struct link *link, const struct progress *progress, struct welcome *welcome,
                   struct error *error);
