/* A connection: one sender's share of the ring that a stage, or the host, reads.
 * An item enters the ring only with one of its connection's places, which the reader gives back. A
 * ring is as large as its shares together, so it never fills, and no sender can crowd out another.
 */
#pragma once

#include <stdatomic.h>

#include "pipeline/item.h"
#include "runtime/doorbell.h"
#include "runtime/inbox.h"

struct connection {
    troupe_stage *receiver;    /* NULL if the items go to `output` */
    struct pointer_ring *ring; /* the receiver's ring */
    struct doorbell *receiver_doorbell;
    struct inbox *output;
    struct doorbell *sender_doorbell; /* rung when a full connection has room again */
    uint32_t capacity;
    atomic_uint unread;
    char name[2 * NAME_BYTES + 4];

    /* What a stage has sent that has had no room. The host waits instead. */
    struct item *backlog;
    struct item **backlog_end;
};

/* Takes the item, unless there is no room. Any thread may call it. */
bool connection_offer(struct connection *connection, struct item *item);
/* For whoever has taken one of its items from the ring. */
void connection_make_room(struct connection *connection);

/* The rest are for the sending stage. This one always takes the item. */
void connection_send(struct connection *connection, struct item *item);
/* Moves on what now has room. True if no backlog is left. */
bool connection_flush(struct connection *connection);
void connection_drop_backlog(struct connection *connection);
