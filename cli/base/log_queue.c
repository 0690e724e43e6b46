/* The queue's thread takes all the waiting lines at once, and writes them without holding the
 * lock. */
#include "cli/base/log_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/base/buffer.h"

enum {
    WAITING_MAX_BYTES = 512 << 10,
};

struct log_queue {
    struct log_sink sink;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct buffer waiting; /* lines, each with its NUL */
    bool is_writing;
    uint64_t dropped;
    uint64_t unreported; /* dropped lines not yet reported; they all came after the waiting lines */
};

static void *lines_write(void *context)
{
    struct log_queue *queue = context;
    pthread_mutex_lock(&queue->lock);
    for (;;) {
        while (queue->waiting.size == 0)
            pthread_cond_wait(&queue->changed, &queue->lock);
        struct buffer lines = queue->waiting;
        uint64_t dropped = queue->unreported;
        queue->waiting = (struct buffer){0};
        queue->unreported = 0;
        queue->is_writing = true;
        pthread_mutex_unlock(&queue->lock);

        for (size_t at = 0; at < lines.size; at += strlen(lines.bytes + at) + 1)
            queue->sink.write(lines.bytes + at);
        buffer_free(&lines);
        if (dropped)
            queue->sink.report_dropped(dropped);

        pthread_mutex_lock(&queue->lock);
        queue->is_writing = false;
        pthread_cond_broadcast(&queue->changed);
    }
    return NULL;
}

struct log_queue *log_queue_open(struct log_sink sink)
{
    struct log_queue *queue = alloc_zeroed(1, sizeof *queue);
    *queue = (struct log_queue){
        .sink = sink, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_t thread;
    int status = pthread_create(&thread, NULL, lines_write, queue);
    if (status != 0) {
        free(queue);
        errno = status;
        return NULL;
    }
    pthread_detach(thread);
    return queue;
}

void log_queue_add(struct log_queue *queue, const char *line)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->waiting.size < WAITING_MAX_BYTES) {
        buffer_append(&queue->waiting, line, strlen(line) + 1);
        pthread_cond_broadcast(&queue->changed);
    } else {
        queue->dropped++;
        queue->unreported++;
    }
    pthread_mutex_unlock(&queue->lock);
}

uint64_t log_queue_dropped(struct log_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    uint64_t dropped = queue->dropped;
    pthread_mutex_unlock(&queue->lock);
    return dropped;
}

void log_queue_flush(struct log_queue *queue)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&queue->lock);
    while ((queue->waiting.size > 0 || queue->is_writing) &&
           pthread_cond_timedwait(&queue->changed, &queue->lock, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&queue->lock);
}
