/* The fault that a test wants of NCCL: TROUPE_TEST_FAULT names it, and it lasts until the variable
 * that TROUPE_TEST_CURE names is set. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static inline bool fault_is(const char *name)
{
    const char *fault = getenv("TROUPE_TEST_FAULT");
    const char *cure = getenv("TROUPE_TEST_CURE");
    return fault && strcmp(fault, name) == 0 && !(cure && getenv(cure));
}

/* The faults that do not return. */
static inline void fault_strike(void)
{
    if (fault_is("crash"))
        raise(SIGKILL);
    while (fault_is("hang"))
        pause();
}
