/* Detects calls that are made in a child of fork.
 *
 * A fork copies a handle's memory but none of its threads, and shares its descriptors with the
 * parent. A call in the child would wait forever, or take what was meant for the parent. So each
 * handle records the process that made it, and every public call checks that first. */
#pragma once

#include <sys/types.h>

#include "runtime/error.h"

struct fork_guard {
    pid_t process;
};

extern const struct error error_forked;

struct fork_guard fork_guard_new(void);
bool fork_guard_passes(struct fork_guard fork_guard);
/* Fails with error_forked in any other process. */
bool fork_guard_check(struct fork_guard fork_guard, struct error *error);
