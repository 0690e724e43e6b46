/* Keeps an engine's threads out of CUDA once the process has begun to exit. CUDA's own exit
 * handlers free what its calls use, so a call after them would crash a host that exits without
 * closing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

/* Starts zeroed. One thread at a time passes it. */
struct exit_gate {
    atomic_bool is_entered;
    atomic_bool is_shut;
    pid_t process;
};

/* Has exit shut the gate before it runs any handler that exists by now. It may be armed again. */
void exit_gate_arm(struct exit_gate *gate);
/* Shuts it, after which its memory may be freed. */
void exit_gate_remove(struct exit_gate *gate);

/* False if it is shut. Otherwise exit waits a little for exit_gate_leave. */
bool exit_gate_enter(struct exit_gate *gate);
void exit_gate_leave(struct exit_gate *gate);
