/* A clock for judging others, which runs only while its owner does. Time in which the whole process
 * was stopped, by Ctrl-Z or a debugger, is then held against nobody. */
#pragma once

#include "runtime/clock.h"
#include "runtime/integer.h"

#define WATCH_TICK_NS NS_PER_S
#define WATCH_NAP_NS (NS_PER_MS / 10)

/* Ready when zeroed. */
struct watch {
    uint64_t now_ns; /* by this watch */
    uint64_t wound_ns;
    uint64_t shortest_ns; /* of the timeouts that it measures, or 0 */
};

/* A stop of any length counts for two ticks, which must leave every timeout time to spare. */
static inline uint64_t watch_tick_ns(const struct watch *watch)
{
    return watch->shortest_ns ? MIN(watch->shortest_ns / 8, WATCH_TICK_NS) : WATCH_TICK_NS;
}

/* Call it at the start of each turn. */
static inline void watch_wind(struct watch *watch, uint64_t clock_ns)
{
    watch->now_ns += MIN(clock_ns - watch->wound_ns, 2 * watch_tick_ns(watch));
    watch->wound_ns = clock_ns;
}

/* For a thread with nothing to wake it: sleeps for a moment, unless the watch has reached its
 * shortest timeout. */
static inline bool watch_nap(struct watch *watch)
{
    watch_wind(watch, clock_now_ns());
    if (watch->now_ns >= watch->shortest_ns)
        return false;
    struct timespec pause = clock_timespec(WATCH_NAP_NS);
    nanosleep(&pause, NULL);
    return true;
}

/* When, by the clock, to take the next turn, for the sake of a deadline by the watch. */
static inline uint64_t watch_next_turn_ns(const struct watch *watch, uint64_t deadline_ns)
{
    if (deadline_ns == CLOCK_NEVER)
        return CLOCK_NEVER;
    uint64_t left_ns = deadline_ns - MIN(deadline_ns, watch->now_ns);
    return watch->wound_ns + MIN(left_ns, watch_tick_ns(watch));
}
