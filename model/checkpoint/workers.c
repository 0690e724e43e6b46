/* If a thread cannot be started, the others do its work. */
#include "model/checkpoint/workers.h"

#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_THREADS = 16,
};

void workers_run(void *(*run)(void *job), void *job, size_t bytes, uint32_t threads)
{
    pthread_t others[MAX_THREADS];
    size_t wanted = MIN(MIN(threads, MAX_THREADS), divide_up(bytes, WORKER_BYTES));
    size_t started = 0;
    while (started + 1 < wanted &&
           thread_start(&others[started], "troupe-read", run, job, &(struct error){0}))
        started++;
    run(job);
    for (size_t i = 0; i < started; i++)
        pthread_join(others[i], NULL);
}
