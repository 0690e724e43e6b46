/* Shares the work on one tensor among short-lived threads. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    WORKER_BYTES = 2 << 20, /* one huge page; less does not pay for a thread */
};

/* Calls `run` on this thread, and on as many others as `bytes` of work pay for, up to `threads` in
 * all. It returns when they all have. Each call takes tasks from `job` until none is left. */
void workers_run(void *(*run)(void *job), void *job, size_t bytes, uint32_t threads);
