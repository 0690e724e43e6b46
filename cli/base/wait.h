/* Every wait in the program goes through here, so that Ctrl-C ends any of them. */
#pragma once

#include "cli/base/failure.h"

#include <poll.h>

#define WAIT_FOREVER (-1.0)

/* Catches SIGINT and SIGTERM. One that is repeated a second later ends the process at once. */
bool interrupt_install(struct failure *failure);
/* The signal that has asked the program to stop, or 0. */
int interrupt_signal(void);
void interrupt_clear(void);
/* Around a long call that cannot be cancelled and leaves nothing behind: while this is set, the
 * first signal ends the process. */
void interrupt_set_abrupt(bool is_abrupt);

/* Polls up to two descriptors, skipping negative ones. Fails quietly once the program should stop:
 * it was interrupted, or stdout has lost its reader. It may return early with nothing ready. */
bool wait_poll(struct pollfd *descriptors, size_t count, double timeout_s, struct failure *failure);
bool wait_until_ready(int descriptor, short events, struct failure *failure);
bool wait_sleep(double duration_s, struct failure *failure);
/* Whatever becomes of stdout. */
void wait_for_interrupt(void);
/* The event is the caller's to release. */
troupe_event *wait_for_event(troupe_queue *queue, struct failure *failure);

/* Monotonic. */
double clock_now_s(void);
