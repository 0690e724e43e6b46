/* Starts the library's threads. Each has a name and the default floating-point mode, and blocks
 * every signal except faults, so that the host's handlers run on the host's threads. */
#pragma once

#include <pthread.h>

#include "runtime/error.h"

/* Debuggers show the first 15 bytes of `name`. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *error);
