/* Moves messages, rings doorbells, and draws both in the trace. */
#include "actors/edge.h"

#include <inttypes.h>

#include "runtime/clock.h"

const char *message_name(enum message_kind kind)
{
    static const char *const names[] = {
#define X(name) #name,
        MESSAGE_KINDS(X)
#undef X
    };
    return names[kind];
}

static void message_trace(struct edge *edge, struct edge_end *end, const struct message *message)
{
    if (!end->track)
        return;
    struct trace_slice slice = {.name = message_name(message->kind), .start_ns = clock_now_ns()};
    if (!edge->from_host)
        slice.arrow = (struct trace_arrow){end->next_arrow++, .arrives = end == &edge->receiver};
    trace_counter(end->track, edge->name, edge_depth(edge) + (end == &edge->sender));
    slice.end_ns = clock_now_ns();
    trace_slice(end->track, slice, "\"request\":%" PRIu64, message->id);
}

void edge_send(struct edge *edge, struct message message)
{
    message_trace(edge, &edge->sender, &message);
    /* Only a host thread that stalls in the middle of troupe_cancel can take a ring past its bound,
     * and the scheduler and the tokenizer empty theirs whatever else happens. */
    while (!(edge->from_host ? message_ring_put_shared : message_ring_put)(&edge->ring, message))
        sched_yield();
    doorbell_ring(edge->doorbell);
}

bool edge_receive(struct edge *edge, struct message *message)
{
    if (!message_ring_take(&edge->ring, message))
        return false;
    message_trace(edge, &edge->receiver, message);
    return true;
}
