/* A new thread inherits its creator's signal mask and floating-point mode, so both are set around
 * its creation. */
#include "runtime/thread.h"

#include <signal.h>
#include <stdio.h>

#include "runtime/float_mode.h"
#include "runtime/integer.h"

enum {
    /* The usual default. A host with thousands of threads may have lowered its own. */
    STACK_MIN_BYTES = 8 << 20,
};

/* A fault whose signal is blocked ends the process without the host's crash handler. */
static sigset_t all_but_faults(void)
{
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t signals;
    sigfillset(&signals);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&signals, faults[i]);
    return signals;
}

static int thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    size_t stack_bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    pthread_attr_setstacksize(&attributes, MAX(stack_bytes, STACK_MIN_BYTES));
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *error)
{
    sigset_t blocked = all_but_faults();
    sigset_t before;
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    fenv_t mode = float_mode_enter();
    int failure = thread_create(thread, run, argument);
    float_mode_leave(&mode);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return error_errno(error, failure, "cannot start the %s thread", name);

    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(*thread, short_name);
    return true;
}
