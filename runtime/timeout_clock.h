/* A clock for judging others, which runs only while its owner does. Time in which the whole process
 * was stopped, by Ctrl-Z or a debugger, is then held against nobody. */
#pragma once

#include "runtime/clock.h"
#include "runtime/integer.h"

#define TIMEOUT_CLOCK_TICK_NS NS_PER_S
#define TIMEOUT_CLOCK_SLEEP_NS (NS_PER_MS / 10)

/* Ready when zeroed. */
struct timeout_clock {
    uint64_t now_ns; /* by this watch */
    uint64_t real_ns;
    uint64_t shortest_timeout_ns; /* of the timeouts that it measures, or 0 */
};

/* A stop of any length counts for two ticks, which must leave every timeout time to spare. */
static inline uint64_t timeout_clock_tick_ns(const struct timeout_clock *clock)
{
    return clock->shortest_timeout_ns ? MIN(clock->shortest_timeout_ns / 8, TIMEOUT_CLOCK_TICK_NS)
                                      : TIMEOUT_CLOCK_TICK_NS;
}

/* Call it at the start of each turn. */
static inline void timeout_clock_update(struct timeout_clock *clock, uint64_t clock_ns)
{
    clock->now_ns += MIN(clock_ns - clock->real_ns, 2 * timeout_clock_tick_ns(clock));
    clock->real_ns = clock_ns;
}

/* For a thread with nothing to wake it: sleeps for a moment, unless the watch has reached its
 * shortest timeout. */
static inline bool timeout_clock_sleep(struct timeout_clock *clock)
{
    timeout_clock_update(clock, clock_now_ns());
    if (clock->now_ns >= clock->shortest_timeout_ns)
        return false;
    struct timespec pause = clock_timespec(TIMEOUT_CLOCK_SLEEP_NS);
    nanosleep(&pause, NULL);
    return true;
}

/* When, by the clock, to take the next turn, for the sake of a deadline by the watch. */
static inline uint64_t timeout_clock_next_wake_ns(const struct timeout_clock *clock,
                                                  uint64_t deadline_ns)
{
    if (deadline_ns == CLOCK_NEVER)
        return CLOCK_NEVER;
    uint64_t left_ns = deadline_ns - MIN(deadline_ns, clock->now_ns);
    return clock->real_ns + MIN(left_ns, timeout_clock_tick_ns(clock));
}
