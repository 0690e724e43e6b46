/* An inbox: the ring that carries a queue's events, or a pipeline's output, to the host's readers,
 * with a descriptor that counts them. Its writers keep within its capacity, so it never fills. */
#pragma once

#include "runtime/error.h"
#include "runtime/ring.h"

struct pointer {
    void *value;
};

RING_DEFINE(pointer)

struct inbox {
    struct pointer_ring ring;
    int fd;
};

bool inbox_open(struct inbox *inbox, struct arena *arena, uint32_t capacity, struct error *error);
void inbox_close(struct inbox *inbox);

/* The inbox may be freed as soon as a reader has taken the value. */
void inbox_post(struct inbox *inbox, void *value);
/* Returns TROUPE_OK, TROUPE_TIMEOUT, or TROUPE_STOPPED once the inbox is sealed and empty. */
troupe_status inbox_take(struct inbox *inbox, int64_t timeout_ms, struct pointer *entry);
/* Says that nothing more will be posted, and wakes every reader. */
void inbox_seal(struct inbox *inbox);
