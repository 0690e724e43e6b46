/* The pool runs every task once, however its threads are scheduled. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cpu/thread_pool.h"
#include "runtime/allocator.h"

TestSuite(cpu_thread_pool, .timeout = 300);

enum {
    MAX_TASKS = 67,
    MAX_THREADS = 16,
};

struct tally {
    uint32_t runs[MAX_TASKS];
    atomic_bool busy[MAX_THREADS];
    atomic_bool shared; /* two tasks had one thread number at once */
};

static void tally_task(const void *job, uint32_t task, uint32_t thread)
{
    struct tally *tally = (struct tally *)job;
    if (atomic_exchange(&tally->busy[thread], true))
        tally->shared = true;
    tally->runs[task]++;
    tally->busy[thread] = false;
}

static void jobs_check(uint32_t threads, uint32_t cpus)
{
    struct workspace workspace = {.allocator = &allocator_system};
    struct error error;
    struct thread_pool *pool = thread_pool_open(threads, cpus, &workspace, &error);
    cr_assert(pool, "%s", error.message);
    uint32_t wrong = 0;
    for (uint32_t job = 0; job < 10000; job++) {
        struct tally tally = {0};
        uint32_t count = job % MAX_TASKS;
        thread_pool_run(pool, tally_task, &tally, count);
        for (uint32_t task = 0; task < MAX_TASKS; task++)
            wrong += tally.runs[task] != (task < count) || tally.shared;
    }
    cr_expect_eq(wrong, 0, "%u threads", threads);
    thread_pool_close(pool);
    workspace_free(&workspace);
}

Test(cpu_thread_pool, every_task_runs_once_whether_threads_spin_or_park)
{
    jobs_check(1, 1);
    jobs_check(2, 2);
    jobs_check(MAX_THREADS, 1);
}

static void barrier_task(const void *job, uint32_t task, uint32_t thread)
{
    (void)task;
    (void)thread;
    pthread_barrier_wait((pthread_barrier_t *)job);
}

/* No task can end until all have begun, so a thread that missed its wake-up hangs the test. */
Test(cpu_thread_pool, every_parked_thread_wakes_for_a_job)
{
    enum {
        THREADS = 4
    };
    struct workspace workspace = {.allocator = &allocator_system};
    struct error error;
    pthread_barrier_t barrier;
    cr_assert_eq(pthread_barrier_init(&barrier, NULL, THREADS), 0);
    struct thread_pool *pool = thread_pool_open(THREADS, 1, &workspace, &error);
    cr_assert(pool, "%s", error.message);
    for (int job = 0; job < 500; job++)
        thread_pool_run(pool, barrier_task, &barrier, THREADS);
    thread_pool_close(pool);
    pthread_barrier_destroy(&barrier);
    workspace_free(&workspace);
}

struct predictions {
    const struct thread_pool *pool;
    uint32_t next[MAX_TASKS]; /* as each task was told; 0 if it was not */
};

static void prediction_task(const void *job, uint32_t task, uint32_t thread)
{
    struct predictions *predictions = (struct predictions *)job;
    uint32_t next;
    predictions->next[task] = thread_pool_next_task(predictions->pool, thread, &next) ? next : 0;
}

Test(cpu_thread_pool, the_next_task_is_always_one_of_this_job)
{
    for (uint32_t threads = 1; threads <= 3; threads++) {
        struct workspace workspace = {.allocator = &allocator_system};
        struct error error;
        struct thread_pool *pool = thread_pool_open(threads, threads, &workspace, &error);
        cr_assert(pool, "%s", error.message);
        uint32_t wrong = 0;
        for (uint32_t job = 0; job < 2000; job++) {
            struct predictions predictions = {.pool = pool};
            uint32_t count = job % MAX_TASKS;
            thread_pool_run(pool, prediction_task, &predictions, count);
            for (uint32_t task = 0; task < count; task++) {
                wrong += predictions.next[task] >= count;
                wrong += threads == 1 && predictions.next[task] != (task + 1) % count;
            }
        }
        cr_expect_eq(wrong, 0, "%u threads", threads);
        thread_pool_close(pool);
        workspace_free(&workspace);
    }
}
