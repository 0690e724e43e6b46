/* Uses the C++ ABI's form of atexit, whose handlers take an argument and can be removed. */
#include "kernels/cuda/host/exit_guard.h"

#include <time.h>
#include <unistd.h>

enum {
    POLL_NS = 1000 * 1000,
    MAX_POLLS = 2000, /* a call that is stuck must not hold up the exit */
};

int __cxa_atexit(void (*handler)(void *), void *argument, void *owner);
void __cxa_finalize(void *owner);

static void guard_close(void *argument)
{
    struct exit_guard *guard = argument;
    guard->is_closed = true;
    bool is_forked = getpid() != guard->process; /* a child has no thread to wait for */
    for (int i = 0; i < MAX_POLLS && guard->is_entered && !is_forked; i++)
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

void exit_guard_arm(struct exit_guard *guard)
{
    guard->process = getpid();
    __cxa_atexit(guard_close, guard, guard);
}

void exit_guard_remove(struct exit_guard *guard)
{
    __cxa_finalize(guard);
}

bool exit_guard_enter(struct exit_guard *guard)
{
    guard->is_entered = true;
    if (!guard->is_closed)
        return true;
    exit_guard_leave(guard);
    return false;
}

void exit_guard_leave(struct exit_guard *guard)
{
    guard->is_entered = false;
}
