/* Lines on their way to a log that may block. One thread writes them, and no other thread waits for
 * that one: when too many lines are waiting, new ones are dropped and counted. */
#pragma once

#include <stdint.h>

/* Both are called on the queue's thread, and may block. */
struct log_sink {
    void (*write)(const char *line);
    /* Called at the point in the log where lines are missing. */
    void (*report_dropped)(uint64_t count);
};

struct log_queue;

/* The queue is never closed. NULL, with errno set, if its thread cannot start. */
struct log_queue *log_queue_open(struct log_sink sink);
void log_queue_add(struct log_queue *queue, const char *line);
uint64_t log_queue_dropped(struct log_queue *queue);
/* Waits until every line is written, for one second at most. */
void log_queue_flush(struct log_queue *queue);
