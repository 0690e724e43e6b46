/* An inbox: the ring that carries events from the detokenizer to the host's readers, with a
 * descriptor that counts them. A request has at most one event unread, so it never fills. */
#pragma once

#include "runtime/error.h"
#include "runtime/ring.h"

struct letter {
    troupe_event *event;
};

RING_DEFINE(letter)

struct inbox {
    struct letter_ring ring;
    int fd;
};

bool inbox_open(struct inbox *inbox, struct arena *arena, uint32_t requests, struct error *error);
void inbox_close(struct inbox *inbox);

/* For the detokenizer. Once a reader has the event, the inbox may be gone. */
void inbox_post(struct inbox *inbox, troupe_event *event);
/* TROUPE_OK, TROUPE_TIMEOUT, or TROUPE_STOPPED if it is sealed. */
troupe_status inbox_take(struct inbox *inbox, int64_t timeout_ms, troupe_event **event);
/* Says that the inbox is empty for good, and wakes every reader. */
void inbox_seal(struct inbox *inbox);
