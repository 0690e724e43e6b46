/* An edge: the ring that carries messages from one actor, or from the host's threads, to another.
 * Sending never waits and never fails, because the protocol bounds what can be unread on each edge
 * and the ring is made that large. wiring.c has the bounds, and the simulator checks them. */
#pragma once

#include "actors/protocol.h"
#include "runtime/doorbell.h"
#include "runtime/ring.h"
#include "runtime/trace.h"

RING_DEFINE(message)

/* One actor's end of an edge. */
struct channel_end {
    struct trace_track *track; /* NULL unless tracing */
    uint64_t next_arrow;       /* both ends count messages, so they agree on each one's arrow */
};

struct channel {
    struct message_ring ring;
    struct doorbell *doorbell; /* the receiver's */
    uint32_t bound;
    bool from_host;
    char name[64];
    struct channel_end sender;
    struct channel_end receiver;
};

void channel_send(struct channel *channel, struct message message);
bool channel_receive(struct channel *channel, struct message *message);

static inline uint32_t channel_depth(const struct channel *channel)
{
    return ck_ring_size(&channel->ring.ck);
}

const char *message_name(enum message_kind kind);
