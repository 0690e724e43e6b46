/* Heartbeats show each end of a link that the other is alive. A long frame travels in pieces,
 * called records, and every record received counts, so the frame is not mistaken for silence. A
 * frame that lost bytes on the way does time out. */
#pragma once

#include "actors/remote/wire/frames.h"
#include "runtime/timeout_clock.h"

/* Times are on the owner's timeout clock. */
struct heartbeat {
    uint64_t silence_ns;
    uint64_t beat_due_ns;
    uint64_t received_at_ns; /* may start in the future, to allow longer for the first byte */
    uint64_t received_bytes;
};

static inline struct heartbeat heartbeat_start(uint64_t silence_ns,
                                               const struct timeout_clock *clock)
{
    return (struct heartbeat){.silence_ns = silence_ns, .received_at_ns = clock->now_ns};
}

/* After reading the link: posts a heartbeat if one is due. False if the other end is silent. */
static inline bool heartbeat_exchange(struct heartbeat *heartbeat, struct link *link,
                                      const struct timeout_clock *clock,
                                      struct load_progress progress, struct error *error)
{
    if (link->received_bytes != heartbeat->received_bytes)
        heartbeat->received_at_ns = clock->now_ns;
    heartbeat->received_bytes = link->received_bytes;
    if (clock->now_ns >= heartbeat->beat_due_ns) {
        link_post(link, FRAME_HEARTBEAT, 0, &progress, sizeof progress);
        heartbeat->beat_due_ns =
            clock->now_ns + MIN(heartbeat->silence_ns / 4, TIMEOUT_CLOCK_TICK_NS);
    }
    return clock->now_ns < heartbeat->received_at_ns + heartbeat->silence_ns ||
           error_set(error, TROUPE_DEVICE,
                     "silent for --rank-timeout, %g s: it is frozen, or the link is cut",
                     (double)heartbeat->silence_ns / NS_PER_S);
}

static inline uint64_t heartbeat_due_ns(const struct heartbeat *heartbeat)
{
    return MIN(heartbeat->beat_due_ns, heartbeat->received_at_ns + heartbeat->silence_ns);
}
