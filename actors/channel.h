/* A channel: the ring that carries messages to one actor, from another actor or from the host
 * program's threads. Sending never fails, and an actor never waits to send: the protocol bounds the
 * unread messages on each channel, and the ring is that large. wiring.c derives the bounds, and
 * tests/simulator/ checks them. Only a host thread can find a ring full, and then only briefly. */
#pragma once

#include "actors/protocol.h"
#include "runtime/doorbell.h"
#include "runtime/ring.h"
#include "runtime/trace.h"

RING_DEFINE(message)

/* How one end of a channel appears in the trace. */
struct channel_end {
    struct trace_track *track; /* NULL unless tracing */
    /* A trace draws an arrow from each send to its receipt. Both ends count the messages, and so
     * agree on the arrow's id. */
    uint64_t next_trace_id;
};

struct channel {
    struct message_ring ring;
    struct doorbell *doorbell; /* wakes the receiver */
    uint32_t bound;
    bool from_host;
    char name[64];
    struct channel_end sender;
    struct channel_end receiver;
};

void channel_send(struct channel *channel, struct message message);
/* False if no message is unread. */
bool channel_receive(struct channel *channel, struct message *message);

static inline uint32_t channel_depth(const struct channel *channel)
{
    return ck_ring_size(&channel->ring.ck);
}

const char *message_name(enum message_kind kind);
