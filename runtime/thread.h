/* Starts the library's threads: named, in the default floating-point mode, and deaf to every signal
 * but their own faults, so that the host's handlers run on the host's threads. */
#pragma once

#include <pthread.h>

#include "runtime/error.h"

/* `name` shows in debuggers, up to 15 bytes of it. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *error);
