/* The compute threads. One thread at a time, the lead, hands the pool a job of numbered tasks and
 * works on it too.
 *
 * Always: a job ends when its tasks have, not when every thread has come by. So a thread that the
 * system is not running holds up nothing but a task that it has begun. */
#pragma once

#include "kernels/cpu/workspace.h"
#include "runtime/error.h"

/* `thread` is below the pool's thread count, and no two running tasks share it. */
typedef void thread_pool_task_fn(const void *job, uint32_t task, uint32_t thread);

struct thread_pool;

/* `threads` counts the lead, and is `cpus` if 0. If they outnumber `cpus`, none spins.
 * NULL on failure. */
struct thread_pool *thread_pool_open(uint32_t threads, uint32_t cpus, struct workspace *workspace,
                                     struct error *error);
/* Before its workspace is freed. Accepts NULL. */
void thread_pool_close(struct thread_pool *pool);
uint32_t thread_pool_size(const struct thread_pool *pool);

/* Returns when every task has run. Each thread tends to get consecutive tasks, in rising order. */
void thread_pool_run(struct thread_pool *pool, thread_pool_task_fn *run, const void *job,
                     uint32_t task_count);
/* From a task: the one that its thread will run next, unless another thread takes it first. False
 * if that is not known. */
bool thread_pool_next_task(const struct thread_pool *pool, uint32_t thread, uint32_t *task);
/* From any thread: skips every task, of this job and all later ones, that has not begun. */
void thread_pool_abandon(struct thread_pool *pool);
