/* Sends and receives messages, and records both in the trace. */
#include "actors/channel.h"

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

/* NULL for a kind of message that has no reason. */
static const char *reason_name(const struct message *message)
{
    static const char *const names[] = {
        [RESUME_PREEMPTED] = "preempted",
        [RESUME_RANK_LOST] = "rank lost",
        [RESUME_MOVED] = "moved",
    };
    if (message->kind == MESSAGE_RECOMPUTE)
        return names[message->recompute.reason];
    return message->kind == MESSAGE_SWAP_IN ? names[message->swap_in.reason] : NULL;
}

static void message_trace(struct channel *channel, struct channel_end *end,
                          const struct message *message)
{
    if (!end->track)
        return;
    struct trace_slice slice = {.name = message_name(message->kind), .start_ns = clock_now_ns()};
    if (!channel->from_host)
        slice.arrow =
            (struct trace_arrow){end->next_trace_id++, .arrives = end == &channel->receiver};
    trace_counter(end->track, channel->name, channel_depth(channel) + (end == &channel->sender));
    slice.end_ns = clock_now_ns();
    const char *reason = reason_name(message);
    if (reason)
        trace_slice(end->track, slice, "\"request\":%" PRIu64 ",\"reason\":\"%s\"", message->id,
                    reason);
    else
        trace_slice(end->track, slice, "\"request\":%" PRIu64, message->id);
}

void channel_send(struct channel *channel, struct message message)
{
    message_trace(channel, &channel->sender, &message);
    /* A ring can be full only if a host thread stalls in the middle of troupe_cancel. The wait is
     * then short, because the scheduler and the tokenizer always read their CANCELs. */
    while (
        !(channel->from_host ? message_ring_put_shared : message_ring_put)(&channel->ring, message))
        sched_yield();
    doorbell_ring(channel->doorbell);
}

bool channel_receive(struct channel *channel, struct message *message)
{
    if (!message_ring_take(&channel->ring, message))
        return false;
    message_trace(channel, &channel->receiver, message);
    return true;
}
