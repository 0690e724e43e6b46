/* A clock for timeouts, which runs only while its owner does. So if the whole process is suspended,
 * by Ctrl-Z or a debugger, that time does not make anything time out. */
#pragma once

#include "runtime/clock.h"
#include "runtime/integer.h"

#define TIMEOUT_CLOCK_TICK_NS NS_PER_S
#define TIMEOUT_CLOCK_SLEEP_NS (NS_PER_MS / 10)

/* Ready when zeroed. */
struct timeout_clock {
    uint64_t now_ns;              /* on this clock */
    uint64_t real_ns;             /* the real time of the last update */
    uint64_t shortest_timeout_ns; /* of those measured on this clock, or 0 */
};

/* The owner updates the clock at least once a tick. A suspension of any length counts as two ticks,
 * which must be well short of every timeout. */
static inline uint64_t timeout_clock_tick_ns(const struct timeout_clock *clock)
{
    return clock->shortest_timeout_ns ? MIN(clock->shortest_timeout_ns / 8, TIMEOUT_CLOCK_TICK_NS)
                                      : TIMEOUT_CLOCK_TICK_NS;
}

/* Call it each time that the owner wakes. */
static inline void timeout_clock_update(struct timeout_clock *clock, uint64_t clock_ns)
{
    clock->now_ns += MIN(clock_ns - clock->real_ns, 2 * timeout_clock_tick_ns(clock));
    clock->real_ns = clock_ns;
}

/* For a thread that polls: sleeps briefly. False once the clock has reached its shortest timeout.
 */
static inline bool timeout_clock_sleep(struct timeout_clock *clock)
{
    timeout_clock_update(clock, clock_now_ns());
    if (clock->now_ns >= clock->shortest_timeout_ns)
        return false;
    struct timespec pause = clock_timespec(TIMEOUT_CLOCK_SLEEP_NS);
    nanosleep(&pause, NULL);
    return true;
}

/* The real time at which to wake next, for a deadline on this clock. */
static inline uint64_t timeout_clock_next_wake_ns(const struct timeout_clock *clock,
                                                  uint64_t deadline_ns)
{
    if (deadline_ns == CLOCK_NEVER)
        return CLOCK_NEVER;
    uint64_t left_ns = deadline_ns - MIN(deadline_ns, clock->now_ns);
    return clock->real_ns + MIN(left_ns, timeout_clock_tick_ns(clock));
}
