/* Heartbeats: how each end of a link shows that it lives, and judges whether the other does. Each
 * record counts, so a long frame is not taken for silence. One that lost bytes on the way is. */
#pragma once

#include "actors/remote/wire/frames.h"
#include "runtime/watch.h"

/* Its times are by its owner's watch. */
struct pulse {
    uint64_t silence_ns;
    uint64_t beat_due_ns;
    uint64_t heard_at_ns; /* ahead of the watch, to allow longer for the first byte */
    uint64_t heard_bytes;
};

static inline struct pulse pulse_start(uint64_t silence_ns, const struct watch *watch)
{
    return (struct pulse){.silence_ns = silence_ns, .heard_at_ns = watch->now_ns};
}

/* After reading the link: posts a heartbeat if one is due. False if the other end is silent. */
static inline bool pulse_keep(struct pulse *pulse, struct link *link, const struct watch *watch,
                              struct heartbeat heartbeat, struct error *error)
{
    if (link->heard_bytes != pulse->heard_bytes)
        pulse->heard_at_ns = watch->now_ns;
    pulse->heard_bytes = link->heard_bytes;
    if (watch->now_ns >= pulse->beat_due_ns) {
        link_post(link, FRAME_HEARTBEAT, 0, &heartbeat, sizeof heartbeat);
        pulse->beat_due_ns = watch->now_ns + MIN(pulse->silence_ns / 4, WATCH_TICK_NS);
    }
    return watch->now_ns < pulse->heard_at_ns + pulse->silence_ns ||
           error_set(error, TROUPE_DEVICE,
                     "silent for --rank-timeout, %g s: it is frozen, or the link is cut",
                     (double)pulse->silence_ns / NS_PER_S);
}

static inline uint64_t pulse_due_ns(const struct pulse *pulse)
{
    return MIN(pulse->beat_due_ns, pulse->heard_at_ns + pulse->silence_ns);
}
