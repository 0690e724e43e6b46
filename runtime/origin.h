/* The process that a handle was made in. A fork copies a handle's memory but none of its threads,
 * and shares its descriptors with the parent. So a call in the child would wait for ever, or take
 * what was meant for the parent: every public call asks here before it touches anything. */
#pragma once

#include <sys/types.h>

#include "runtime/error.h"

struct origin {
    pid_t process;
};

extern const struct error error_forked;

struct origin origin_here(void);
bool origin_is_here(struct origin origin);
/* Fails with error_forked in any other process. */
bool origin_check(struct origin origin, struct error *error);
