/* Monotonic time. Actors never read the clock: their thread, or the simulator, passes the time
 * in. */
#pragma once

#include <stdint.h>
#include <time.h>

#define CLOCK_NEVER UINT64_MAX
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* A negative timeout, or one that would overflow, gives CLOCK_NEVER. */
static inline uint64_t clock_deadline_ns(int64_t timeout_ms)
{
    if (timeout_ms < 0 || (uint64_t)timeout_ms > INT64_MAX / NS_PER_MS)
        return CLOCK_NEVER;
    return clock_now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    return time;
}
