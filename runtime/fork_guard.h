/* The process that a handle was made in. A fork copies a handle's memory but none of its threads,
 * and shares its descriptors with the parent. So a call in the child would wait for ever, or take
 * what was meant for the parent: every public call asks here before it touches anything. */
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
