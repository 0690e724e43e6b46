/* One thread alone would copy out of the page cache far slower than a GPU's bus can take the data.
 * Each chunk is hashed with its position as the seed, and the hashes are added, so the order of the
 * chunks does not matter. */
#include "model/checkpoint/parallel_read.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_THREADS = 16,
    TASK_BYTES = 2 << 20,    /* one huge page; less does not pay for a thread */
    CHUNK_BYTES = 256 << 10, /* stays in a core's cache until it is hashed */
};

struct job {
    struct strided_read read;
    size_t bytes;
    atomic_size_t next_byte;
    _Atomic uint64_t hash;
    atomic_bool has_failed;
    struct error *error; /* for the first thread that fails */
};

/* `first` and `end` count as if there were no gaps between the runs. */
static bool task_run(struct job *job, size_t first, size_t end, struct error *error)
{
    const struct strided_read *read = &job->read;
    uint64_t hash = 0;
    for (size_t done = first, size; done < end; done += size) {
        size_t run = done / read->run_bytes;
        size_t at = done % read->run_bytes;
        size = MIN(MIN(read->run_bytes - at, end - done), CHUNK_BYTES);
        char *target = read->target + run * read->target_stride_bytes + at;
        if (!file_read(read->file, target, read->offset + run * read->stride_bytes + at, size,
                       error))
            return false;
        hash += XXH3_64bits_withSeed(target, size, done);
    }
    job->hash += hash;
    return true;
}

static void *tasks_run(void *argument)
{
    struct job *job = argument;
    struct error error;
    while (!job->has_failed) {
        size_t first = atomic_fetch_add(&job->next_byte, TASK_BYTES);
        if (first >= job->bytes)
            break;
        if (!task_run(job, first, MIN(first + TASK_BYTES, job->bytes), &error) &&
            !atomic_exchange(&job->has_failed, true))
            *job->error = error;
    }
    return NULL;
}

bool parallel_read(struct strided_read read, uint32_t threads, uint64_t *hash, struct error *error)
{
    struct job job = {read, read.runs * read.run_bytes, .error = error};
    if (read.run_bytes == read.stride_bytes && read.run_bytes == read.target_stride_bytes)
        job.read.run_bytes = job.bytes;
    pthread_t others[MAX_THREADS];
    size_t wanted = MIN(MIN(threads, MAX_THREADS), divide_up(job.bytes, TASK_BYTES));
    size_t started = 0;
    while (started + 1 < wanted &&
           thread_start(&others[started], "troupe-read", tasks_run, &job, &(struct error){0}))
        started++;
    tasks_run(&job);
    for (size_t i = 0; i < started; i++)
        pthread_join(others[i], NULL);
    const uint64_t chain[] = {*hash, job.hash};
    *hash = XXH3_64bits(chain, sizeof chain);
    return !job.has_failed;
}
