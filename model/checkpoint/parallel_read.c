/* One thread alone would copy out of the page cache far slower than a GPU's bus can take the data.
 * Each chunk is hashed with its position as the seed, and the hashes are added, so the order of the
 * chunks does not matter. */
#include "model/checkpoint/parallel_read.h"

#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

#include "model/checkpoint/workers.h"
#include "runtime/integer.h"

enum {
    CHUNK_BYTES = 256 << 10, /* stays in a core's cache until it is hashed */
    LEAST_GAP_BYTES = 4096,  /* a smaller gap costs less to read than to skip */
    SPAN_BYTES = 64 << 10,   /* on the stack */
};

/* Part of the file, from which several short runs are copied. */
struct span {
    uint64_t offset;
    size_t size;
    char bytes[SPAN_BYTES];
};

struct job {
    struct strided_read read;
    size_t bytes;
    atomic_size_t next_byte;
    _Atomic uint64_t hash;
    atomic_bool has_failed;
    struct error *error; /* for the first thread that fails */
};

/* Reads part of one run. Short runs that lie close together share a system call. Offsets must
 * rise from call to call. */
static bool chunk_read(const struct strided_read *read, struct span *span, char *target,
                       uint64_t offset, size_t size, struct error *error)
{
    if (read->runs == 1 || read->stride_bytes - read->run_bytes >= LEAST_GAP_BYTES ||
        read->stride_bytes > SPAN_BYTES / 2)
        return file_read(read->file, target, offset, size, error);
    if (offset + size > span->offset + span->size) {
        uint64_t end = read->offset + (read->runs - 1) * read->stride_bytes + read->run_bytes;
        span->offset = offset;
        span->size = MIN(end - offset, SPAN_BYTES);
        if (!file_read(read->file, span->bytes, offset, span->size, error))
            return false;
    }
    memcpy(target, span->bytes + (offset - span->offset), size);
    return true;
}

/* `first` and `end` count as if there were no gaps between the runs. */
static bool task_run(struct job *job, size_t first, size_t end, struct error *error)
{
    const struct strided_read *read = &job->read;
    uint64_t hash = 0;
    struct span span;
    span.offset = span.size = 0;
    for (size_t done = first, size; done < end; done += size) {
        size_t run = done / read->run_bytes;
        size_t at = done % read->run_bytes;
        size = MIN(MIN(read->run_bytes - at, end - done), CHUNK_BYTES);
        char *target = read->target + run * read->target_stride_bytes + at;
        if (!chunk_read(read, &span, target, read->offset + run * read->stride_bytes + at, size,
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
        size_t first = atomic_fetch_add(&job->next_byte, WORKER_BYTES);
        if (first >= job->bytes)
            break;
        if (!task_run(job, first, MIN(first + WORKER_BYTES, job->bytes), &error) &&
            !atomic_exchange(&job->has_failed, true))
            *job->error = error;
    }
    return NULL;
}

bool parallel_read(struct strided_read read, uint32_t threads, uint64_t *hash, struct error *error)
{
    struct job job = {read, read.runs * read.run_bytes, .error = error};
    if (read.run_bytes == read.stride_bytes && read.run_bytes == read.target_stride_bytes) {
        job.read.run_bytes = job.bytes;
        job.read.runs = 1;
    }
    workers_run(tasks_run, &job, job.bytes, threads);
    const uint64_t chain[] = {*hash, job.hash};
    *hash = XXH3_64bits(chain, sizeof chain);
    return !job.has_failed;
}
