/* A connection: one sender's share of the ring that a stage, or the host, reads.
 *
 * Flow control is by credits. Sending an item takes one of the connection's `capacity` credits, and
 * the reader returns it. A ring is as large as the sum of its connections' credits, so it never
 * fills, and no sender can crowd out another. */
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

    /* Items that a stage sent while the connection was full. The host has no backlog: it waits. */
    struct item *backlog;
    struct item **backlog_end;
};

/* Puts the item in the ring, or returns false if the connection is full. Any thread may call it. */
bool connection_offer(struct connection *connection, struct item *item);
/* The reader calls this after it takes one of the connection's items from the ring. */
void connection_return_credit(struct connection *connection);

/* Only the sending stage calls the functions below.
 *
 * Sends the item, or adds it to the backlog if the connection is full. */
void connection_send(struct connection *connection, struct item *item);
/* Sends as much of the backlog as fits. True if no backlog is left. */
bool connection_flush(struct connection *connection);
void connection_drop_backlog(struct connection *connection);
