/* Turns signals into a descriptor, and polls it beside whatever a command waits for. */
#include "cli/base/wait.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_DESCRIPTORS = 2,
};

static atomic_int caught_signal;
static atomic_long caught_at_ms;
static atomic_bool ends_abruptly;
static int wake_descriptor = -1;

double clock_now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A second signal exits at once, but only after a second has passed: supervisors such as timeout(1)
 * deliver one request twice. */
static void on_signal(int number)
{
    int saved_errno = errno;
    long now_ms = (long)(clock_now_s() * 1000);
    if (!atomic_exchange(&caught_signal, number))
        caught_at_ms = now_ms;
    if (ends_abruptly || now_ms - caught_at_ms > 1000)
        _exit(128 + number);
    eventfd_write(wake_descriptor, 1);
    errno = saved_errno;
}

bool interrupt_install(struct failure *failure)
{
    wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_descriptor < 0)
        return fail_errno(failure, errno, "cannot prepare for signals");
    /* Without SA_RESTART, so that a write to a stalled pipe returns. */
    struct sigaction action = {.sa_handler = on_signal};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return true;
}

int interrupt_signal(void)
{
    return caught_signal;
}

void interrupt_clear(void)
{
    eventfd_t count;
    eventfd_read(wake_descriptor, &count);
    caught_signal = 0;
}

void interrupt_set_abrupt(bool is_abrupt)
{
    ends_abruptly = is_abrupt;
    if (is_abrupt && caught_signal)
        _exit(128 + caught_signal);
}

bool wait_poll(struct pollfd *descriptors, size_t count, double timeout_s, struct failure *failure)
{
    struct pollfd all[2 + MAX_DESCRIPTORS] = {
        {.fd = STDOUT_FILENO}, /* poll reports hang-ups even with no events */
        {.fd = wake_descriptor, .events = POLLIN},
    };
    for (size_t i = 0; i < count; i++)
        all[2 + i] = (struct pollfd){.fd = descriptors[i].fd, .events = descriptors[i].events};
    struct timespec timeout = {.tv_sec = (time_t)timeout_s};
    timeout.tv_nsec = (long)((timeout_s - (double)timeout.tv_sec) * 1e9);
    if (!caught_signal && ppoll(all, 2 + count, timeout_s < 0 ? NULL : &timeout, NULL) < 0 &&
        errno != EINTR)
        return fail_errno(failure, errno, "cannot wait");
    if (caught_signal || all[0].revents)
        return fail_quietly(failure);
    for (size_t i = 0; i < count; i++)
        descriptors[i].revents = all[2 + i].revents;
    return true;
}

bool wait_until_ready(int descriptor, short events, struct failure *failure)
{
    struct pollfd wanted = {.fd = descriptor, .events = events};
    while (!wanted.revents) {
        if (!wait_poll(&wanted, 1, WAIT_FOREVER, failure))
            return false;
    }
    return true;
}

bool wait_sleep(double duration_s, struct failure *failure)
{
    return wait_poll(NULL, 0, duration_s, failure);
}

void wait_for_interrupt(void)
{
    while (!caught_signal)
        poll(&(struct pollfd){.fd = wake_descriptor, .events = POLLIN}, 1, -1);
}

troupe_event *wait_for_event(troupe_queue *queue, struct failure *failure)
{
    while (wait_until_ready(troupe_queue_fd(queue), POLLIN, failure)) {
        troupe_event *event;
        troupe_status status = troupe_next(queue, 0, &event);
        if (status == TROUPE_OK)
            return event;
        if (status != TROUPE_TIMEOUT) {
            failure_format(failure, status, NULL, "the engine has stopped");
            break;
        }
    }
    return NULL;
}
