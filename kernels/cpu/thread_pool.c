/* Work stealing over ranges of task numbers. Data is ordered by C11 atomics alone; the doorbells
 * only end waits. */
#include "kernels/cpu/thread_pool.h"

#include <stdatomic.h>

#include "runtime/clock.h"
#include "runtime/doorbell.h"
#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_THREADS = 1024,
    /* Longer than the gaps inside a step, so that only an idle thread pays for a wake-up. */
    SPIN_NS = 200 * 1000,
    SPINS_PER_CLOCK_READ = 32,
};

struct pool_thread {
    /* The thread's unclaimed tasks: the first in the low half, and one past the last in the high
     * half. */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t range;
    struct thread_pool *pool;
    pthread_t handle;
};

/* Only the caller of thread_pool_run writes the first cache line. Every thread writes the
 * second. */
struct thread_pool {
    _Alignas(CACHE_LINE_BYTES) struct doorbell job_posted;
    /* A thread reads these two only while it holds an unfinished task. */
    thread_pool_task_fn *run;
    const void *job;
    struct pool_thread *threads; /* the first stands for the caller */
    uint32_t thread_count;
    uint32_t started_count;
    uint64_t spin_ns;
    atomic_bool abandoned;
    atomic_bool closing;

    _Alignas(CACHE_LINE_BYTES) struct doorbell job_finished;
    atomic_uint unfinished;
};

static void thread_pool_wait(const struct thread_pool *pool, struct doorbell *doorbell,
                             uint32_t seen)
{
    uint64_t deadline_ns = clock_now_ns() + pool->spin_ns;
    do {
        for (int i = 0; i < SPINS_PER_CLOCK_READ; i++) {
            if (doorbell_count(doorbell) != seen)
                return;
            ck_pr_stall();
        }
    } while (clock_now_ns() < deadline_ns);
    doorbell_wait(doorbell, seen, CLOCK_NEVER);
}

/* The owner takes tasks from the front and other threads steal from the back, so the owner reads
 * memory in order. A thread that is late for one job may claim a task of the next, which does no
 * harm. */
static bool task_claim(struct pool_thread *owner, bool is_own, uint32_t *task)
{
    uint64_t range = atomic_load_explicit(&owner->range, memory_order_relaxed);
    for (;;) {
        uint32_t first = (uint32_t)range;
        uint32_t end = (uint32_t)(range >> 32);
        if (first == end)
            return false;
        *task = is_own ? first : end - 1;
        uint64_t rest = is_own ? range + 1 : range - (UINT64_C(1) << 32);
        if (atomic_compare_exchange_weak(&owner->range, &range, rest))
            return true;
    }
}

static void task_run(struct thread_pool *pool, thread_pool_task_fn *run, const void *job,
                     uint32_t task, uint32_t thread)
{
    if (!atomic_load_explicit(&pool->abandoned, memory_order_relaxed))
        run(job, task, thread);
}

static void tasks_drain(struct thread_pool *pool, uint32_t thread)
{
    for (uint32_t i = 0; i < pool->thread_count; i++) {
        struct pool_thread *owner = &pool->threads[(thread + i) % pool->thread_count];
        uint32_t done = 0;
        for (uint32_t task; task_claim(owner, i == 0, &task); done++)
            task_run(pool, pool->run, pool->job, task, thread);
        if (done && atomic_fetch_sub(&pool->unfinished, done) == done) {
            doorbell_ring(&pool->job_finished);
            return;
        }
    }
}

static void *worker_run(void *argument)
{
    struct pool_thread *self = argument;
    struct thread_pool *pool = self->pool;
    for (;;) {
        uint32_t seen = doorbell_count(&pool->job_posted);
        if (atomic_load(&pool->closing))
            return NULL;
        tasks_drain(pool, (uint32_t)(self - pool->threads));
        thread_pool_wait(pool, &pool->job_posted, seen);
    }
}

struct thread_pool *thread_pool_open(uint32_t threads, uint32_t cpus, struct workspace *workspace,
                                     struct error *error)
{
    if (threads > MAX_THREADS) {
        (void)error_invalid(error, "threads", "threads is %u, but can be at most %d.", threads,
                            MAX_THREADS);
        return NULL;
    }
    if (threads == 0)
        threads = MIN(cpus, MAX_THREADS);
    struct thread_pool *pool = workspace_new(workspace, 1, sizeof *pool);
    struct pool_thread *members = workspace_new(workspace, threads, sizeof *members);
    if (!pool || !members) {
        (void)error_no_memory(error);
        return NULL;
    }
    *pool = (struct thread_pool){
        .threads = members,
        .thread_count = threads,
        .spin_ns = threads <= cpus ? SPIN_NS : 0,
    };
    for (uint32_t i = 0; i < threads; i++)
        members[i] = (struct pool_thread){.pool = pool};
    for (uint32_t i = 1; i < threads; i++) {
        if (!thread_start(&members[i].handle, "troupe-compute", worker_run, &members[i], error)) {
            error_prepend(error, "%u threads are too many (use a lower --threads)", threads);
            thread_pool_close(pool);
            return NULL;
        }
        pool->started_count++;
    }
    return pool;
}

void thread_pool_close(struct thread_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    doorbell_ring(&pool->job_posted);
    for (uint32_t i = 1; i <= pool->started_count; i++)
        pthread_join(pool->threads[i].handle, NULL);
}

uint32_t thread_pool_size(const struct thread_pool *pool)
{
    return pool->thread_count;
}

void thread_pool_run(struct thread_pool *pool, thread_pool_task_fn *run, const void *job,
                     uint32_t task_count)
{
    if (task_count <= 1) {
        if (task_count)
            task_run(pool, run, job, 0, 0);
        return;
    }
    pool->run = run;
    pool->job = job;
    atomic_store_explicit(&pool->unfinished, task_count, memory_order_relaxed);
    for (uint64_t i = 0; i < pool->thread_count; i++) {
        uint64_t first = i * task_count / pool->thread_count;
        uint64_t end = (i + 1) * task_count / pool->thread_count;
        atomic_store_explicit(&pool->threads[i].range, end << 32 | first, memory_order_release);
    }
    doorbell_ring(&pool->job_posted);

    tasks_drain(pool, 0);
    for (;;) {
        uint32_t seen = doorbell_count(&pool->job_finished);
        if (atomic_load(&pool->unfinished) == 0)
            return;
        thread_pool_wait(pool, &pool->job_finished, seen);
    }
}

bool thread_pool_next_task(const struct thread_pool *pool, uint32_t thread, uint32_t *task)
{
    uint64_t range = atomic_load_explicit(&pool->threads[thread].range, memory_order_relaxed);
    *task = (uint32_t)range;
    return *task != range >> 32;
}

void thread_pool_abandon(struct thread_pool *pool)
{
    atomic_store(&pool->abandoned, true);
}

bool thread_pool_is_abandoned(const struct thread_pool *pool)
{
    return atomic_load(&pool->abandoned);
}
