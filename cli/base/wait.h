/* Every wait in the program goes through here, so that Ctrl-C ends any of them. */
#pragma once

#include "cli/base/failure.h"

#include <poll.h>

#define WAIT_FOREVER (-1.0)

/* Catches SIGINT and SIGTERM. Another signal, a second or more after the first, ends the process at
 * once. */
bool interrupt_install(struct failure *failure);
/* The signal that has asked the program to stop, or 0. */
int interrupt_signal(void);
void interrupt_clear(void);
/* While this is set, the first signal ends the process. Set it around a long call that cannot be
 * cancelled and needs no clean-up. */
void interrupt_set_abrupt(bool is_abrupt);

/* Polls up to two descriptors, skipping negative ones. Fails quietly once the program should stop:
 * it was interrupted, or stdout has lost its reader. It may return early with nothing ready. */
bool wait_poll(struct pollfd *descriptors, size_t count, double timeout_s, struct failure *failure);
bool wait_until_ready(int descriptor, short events, struct failure *failure);
bool wait_sleep(double duration_s, struct failure *failure);
/* Unlike the waits above, this goes on when stdout loses its reader. */
void wait_for_interrupt(void);
/* The event is the caller's to release. */
troupe_event *wait_for_event(troupe_queue *queue, struct failure *failure);

/* Monotonic time. */
double clock_now_s(void);
