/* Keeps an engine's threads out of CUDA once the process has begun to exit. CUDA's own exit
 * handlers free what its calls use, so a call after them would crash a host that exits without
 * closing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

/* Starts zeroed. One thread at a time enters it. */
struct exit_guard {
    atomic_bool is_entered;
    atomic_bool is_closed;
    pid_t process;
};

/* Makes exit close the guard before it runs any handler that is registered so far. A guard may be
 * armed again. */
void exit_guard_arm(struct exit_guard *guard);
/* Closes the guard, after which its memory may be freed. */
void exit_guard_remove(struct exit_guard *guard);

/* Returns false if the guard is closed. Otherwise exit will wait a little for exit_guard_leave. */
bool exit_guard_enter(struct exit_guard *guard);
void exit_guard_leave(struct exit_guard *guard);
