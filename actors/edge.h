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
struct edge_end {
    struct trace_track *track; /* NULL unless tracing */
    uint64_t next_arrow;       /* both ends count messages, so they agree on each one's arrow */
};

struct edge {
    struct message_ring ring;
    struct doorbell *doorbell; /* the receiver's */
    uint32_t bound;
    bool from_host;
    char name[64];
    struct edge_end sender;
    struct edge_end receiver;
};

void edge_send(struct edge *edge, struct message message);
bool edge_receive(struct edge *edge, struct message *message);

static inline uint32_t edge_depth(const struct edge *edge)
{
    return ck_ring_size(&edge->ring.ck);
}

const char *message_name(enum message_kind kind);
