/* A worker's side of joining a leader. */
#pragma once

#include "actors/remote/wire/handshake.h"
#include "model/config/overrides.h"

struct dial {
    const char *leader;
    struct cluster_key key;
    struct join join; /* complete except for its greeting and proof */
    const troupe_allocator *allocator;
    struct progress progress;                /* the host can cancel through it */
    char overrides[OVERRIDES_MAX_BYTES + 1]; /* the leader's, after DIAL_OVERRIDDEN */
};

enum dial_outcome {
    DIAL_WELCOMED,
    DIAL_OVERRIDDEN,    /* join again, with the model opened with the leader's overrides */
    DIAL_REFUSED,       /* trying again would not help, or the host cancelled */
    DIAL_BAD_HANDSHAKE, /* a different key, version or protocol, or a corrupted handshake */
    DIAL_NO_LEADER,     /* its host is there, but nothing listens */
    DIAL_UNANSWERED,    /* a failure that may be temporary */
};

/* One attempt, of a few seconds at most. The link stays open only after DIAL_WELCOMED. */
enum dial_outcome dial_try(struct dial *dial, struct link *link, struct welcome *welcome,
                           struct error *error);
/* Fails if the host wants the worker to stop. */
bool dial_check_cancel(const struct progress *progress, struct error *error);
/* A child's link is open from the start, so it only waits for these two, in this order. */
bool snapshot_await(struct link *link, struct buffer *snapshot, struct error *error);
bool welcome_await(struct link *link, const struct progress *progress, struct welcome *welcome,
                   struct error *error);
