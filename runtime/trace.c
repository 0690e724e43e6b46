/* Formats trace events, one to a line. */
#include "runtime/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    TRACK_BUFFER_BYTES = 1 << 16,
    EVENT_MAX_BYTES = 1024,
};

/* Microseconds with three decimals, printed as integers so that the locale cannot change the
 * point. */
#define MICROSECONDS "%" PRIu64 ".%03u"
#define MICROSECONDS_OF(ns) (ns) / 1000, (unsigned)((ns) % 1000)

struct trace_track {
    struct trace *trace;
    struct trace_track *next;
    unsigned number;
    int failure; /* the errno of the first write that failed */
    size_t size;
    char buffer[TRACK_BUFFER_BYTES];
};

struct trace {
    struct arena *arena;
    int fd;
    uint64_t start_ns;
    struct trace_track *tracks;
    struct trace_track frame; /* writes the brackets around the events */
};

static void track_write(struct trace_track *track)
{
    size_t done = 0;
    while (done < track->size && !track->failure) {
        ssize_t written = write(track->trace->fd, track->buffer + done, track->size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            track->failure = errno;
    }
    track->size = 0;
}

/* Blocks SIGPIPE during the write. The file may be a pipe whose reader has gone, and the caller may
 * be one of the host's threads. */
static void track_flush(struct trace_track *track)
{
    sigset_t broken_pipe;
    sigset_t before;
    sigset_t pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    sigpending(&pending);
    track_write(track);
    if (track->failure == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void track_print_list(struct trace_track *track, const char *format, va_list arguments)
{
    size_t room = sizeof track->buffer - track->size;
    size_t size = (size_t)vsnprintf(track->buffer + track->size, room, format, arguments);
    track->size += MIN(size, room - 1);
}

PRINTF_LIKE(2) static void track_print(struct trace_track *track, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    track_print_list(track, format, arguments);
    va_end(arguments);
}

static void event_begin(struct trace_track *track, char phase, const char *name, uint64_t at_ns)
{
    if (sizeof track->buffer - track->size < EVENT_MAX_BYTES)
        track_flush(track);
    track_print(track,
                ",\n{\"ph\":\"%c\",\"name\":\"%s\",\"pid\":1,\"tid\":%u,\"ts\":" MICROSECONDS,
                phase, name, track->number, MICROSECONDS_OF(at_ns - track->trace->start_ns));
}

struct trace *trace_open(const char *path, struct arena *arena, struct error *error)
{
    struct trace *trace = arena_new(arena, 1, sizeof *trace);
    if (!trace) {
        error_no_memory(error);
        return NULL;
    }
    trace->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    if (trace->fd < 0) {
        error_errno(error, errno, "cannot write the trace to %s", path);
        return NULL;
    }
    trace->arena = arena;
    trace->start_ns = clock_now_ns();
    trace->frame.trace = trace;
    track_print(&trace->frame, "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,"
                               "\"args\":{\"name\":\"troupe\"}}");
    track_flush(&trace->frame);
    return trace;
}

bool trace_close(struct trace *trace, struct error *error)
{
    if (!trace)
        return true;
    int failure = 0;
    for (struct trace_track *track = trace->tracks; track; track = track->next) {
        track_flush(track);
        failure = failure ? failure : track->failure;
    }
    track_print(&trace->frame, "]\n");
    track_flush(&trace->frame);
    failure = failure ? failure : trace->frame.failure;
    close(trace->fd);
    return !failure || error_errno(error, failure, "the trace is incomplete");
}

struct trace_track *trace_track_new(struct trace *trace, const char *name)
{
    struct trace_track *track = trace ? arena_new(trace->arena, 1, sizeof *track) : NULL;
    if (!track)
        return NULL;
    track->trace = trace;
    track->next = trace->tracks;
    track->number = trace->tracks ? trace->tracks->number + 1 : 1;
    trace->tracks = track;
    event_begin(track, 'M', "thread_name", trace->start_ns);
    track_print(track, ",\"args\":{\"name\":\"%s\"}}", name);
    return track;
}

void trace_slice(struct trace_track *track, struct trace_slice slice, const char *format, ...)
{
    if (!track)
        return;
    event_begin(track, 'X', slice.name, slice.start_ns);
    track_print(track, ",\"dur\":" MICROSECONDS, MICROSECONDS_OF(slice.end_ns - slice.start_ns));
    if (slice.arrow.id)
        track_print(track, ",\"bind_id\":\"0x%" PRIx64 "\",\"flow_%s\":true", slice.arrow.id,
                    slice.arrow.arrives ? "in" : "out");
    track_print(track, ",\"args\":{");
    va_list arguments;
    va_start(arguments, format);
    track_print_list(track, format, arguments);
    va_end(arguments);
    track_print(track, "}}");
}

void trace_counter(struct trace_track *track, const char *name, uint64_t value)
{
    if (!track)
        return;
    event_begin(track, 'C', name, clock_now_ns());
    track_print(track, ",\"args\":{\"value\":%" PRIu64 "}}", value);
}
