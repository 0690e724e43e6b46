/* It uses the C++ ABI's form of atexit, whose handlers take an argument and can be removed. */
#include "kernels/cuda/host/exit_gate.h"

#include <time.h>
#include <unistd.h>

enum {
    NAP_NS = 1000 * 1000,
    MOST_NAPS = 2000, /* a call that is stuck must not hold up the exit */
};

int __cxa_atexit(void (*handler)(void *), void *argument, void *owner);
void __cxa_finalize(void *owner);

static void gate_shut(void *argument)
{
    struct exit_gate *gate = argument;
    gate->is_shut = true;
    bool is_forked = getpid() != gate->process; /* and so has no thread to wait for */
    for (int i = 0; i < MOST_NAPS && gate->is_entered && !is_forked; i++)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

void exit_gate_arm(struct exit_gate *gate)
{
    gate->process = getpid();
    __cxa_atexit(gate_shut, gate, gate);
}

void exit_gate_remove(struct exit_gate *gate)
{
    __cxa_finalize(gate);
}

bool exit_gate_enter(struct exit_gate *gate)
{
    gate->is_entered = true;
    if (!gate->is_shut)
        return true;
    exit_gate_leave(gate);
    return false;
}

void exit_gate_leave(struct exit_gate *gate)
{
    gate->is_entered = false;
}
