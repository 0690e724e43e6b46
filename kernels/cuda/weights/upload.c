/* Fills a pinned buffer with several threads. One alone would leave the bus mostly idle. */
#include "kernels/cuda/weights/upload.h"

#include <string.h>

#include "runtime/integer.h"
#include "runtime/thread.h"

enum {
    MAX_TASKS = 8,
    LEAST_TASK_BYTES = 2 << 20, /* less does not pay for a thread */
};

struct copy_task {
    char *target;
    struct strided_bytes source;
    pthread_t thread;
    bool has_thread;
};

static void *task_run(void *argument)
{
    const struct copy_task *task = argument;
    const struct strided_bytes *source = &task->source;
    for (size_t done = 0, size; done < source->bytes; done += size) {
        size_t row = (source->first_byte + done) / source->row_bytes;
        size_t at = (source->first_byte + done) % source->row_bytes;
        size = MIN(source->row_bytes - at, source->bytes - done);
        memcpy(task->target + done, source->rows + row * source->stride_bytes + at, size);
    }
    return NULL;
}

/* The caller copies the last task's bytes, and those of any task whose thread fails to start. */
static void parallel_copy(char *target, struct strided_bytes source)
{
    size_t size = source.bytes;
    struct copy_task tasks[MAX_TASKS];
    size_t task_bytes = MAX(divide_up(size, MAX_TASKS), LEAST_TASK_BYTES);
    size_t count = divide_up(size, task_bytes);
    for (size_t i = 0; i < count; i++) {
        size_t at = i * task_bytes;
        struct copy_task *task = &tasks[i];
        *task = (struct copy_task){target + at, .source = source};
        task->source.first_byte += at;
        task->source.bytes = MIN(task_bytes, size - at);
        struct error ignored;
        task->has_thread =
            i + 1 < count && thread_start(&task->thread, "troupe-upload", task_run, task, &ignored);
        if (!task->has_thread)
            task_run(task);
    }
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].has_thread)
            pthread_join(tasks[i].thread, NULL);
    }
}

void upload_send(struct upload *upload, cudaStream_t stream, void *target,
                 struct strided_bytes source)
{
    struct strided_bytes part = source;
    for (size_t done = 0; done < source.bytes; done += part.bytes) {
        part.first_byte = source.first_byte + done;
        part.bytes = MIN(source.bytes - done, upload->bytes);
        uint32_t buffer = upload->count++ % UPLOAD_BUFFERS;
        cudaEventSynchronize(upload->copied[buffer]);
        parallel_copy(upload->pinned[buffer], part);
        cudaMemcpyAsync((char *)target + done, upload->pinned[buffer], part.bytes,
                        cudaMemcpyHostToDevice, stream);
        cudaEventRecord(upload->copied[buffer], stream);
    }
}
