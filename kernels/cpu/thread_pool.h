/* The compute threads. One caller at a time hands the pool a job of numbered tasks, and works on
 * the job too.
 *
 * Always: a job ends when its tasks have ended, even if some threads never saw it. So a thread that
 * the system is not running delays only a task that it has begun. */
#pragma once

#include "kernels/cpu/workspace.h"
#include "runtime/error.h"

/* `thread` is below the pool's thread count, and no two running tasks share it. */
typedef void thread_pool_task_fn(const void *job, uint32_t task, uint32_t thread);

struct thread_pool;

/* `threads` includes the caller, and 0 means `cpus`. If there are more threads than `cpus`, none of
 * them spins. Returns NULL on failure. */
struct thread_pool *thread_pool_open(uint32_t threads, uint32_t cpus, struct workspace *workspace,
                                     struct error *error);
/* Call this before the pool's workspace is freed. Accepts NULL. */
void thread_pool_close(struct thread_pool *pool);
uint32_t thread_pool_size(const struct thread_pool *pool);

/* Returns when every task has run. Each thread tends to get consecutive tasks, in rising order. */
void thread_pool_run(struct thread_pool *pool, thread_pool_task_fn *run, const void *job,
                     uint32_t task_count);
/* For a task to call. Gives the task that its thread will run next, unless another thread steals
 * that first. Returns false if the next task is not known. */
bool thread_pool_next_task(const struct thread_pool *pool, uint32_t thread, uint32_t *task);
/* Skips every task that has not begun, in this job and all later ones. Any thread may call it. */
void thread_pool_abandon(struct thread_pool *pool);
/* If this is false after a job, none of its tasks was skipped. */
bool thread_pool_is_abandoned(const struct thread_pool *pool);
