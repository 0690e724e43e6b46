/* One client's connection: HTTP/1.1 over a bufferevent, with a limit on every size and every wait.
 * libevent's own HTTP server cannot refuse a request before its body, or word its own errors.
 *
 *   READING --> HANDLING --> FLUSHING --> READING again, or LINGERING
 *
 * Always: it is freed only from the event loop, and never inside a call that a handler makes. */
#pragma once

#include <event2/bufferevent.h>
#include <http_parser.h>
#include <sys/queue.h>

#include "cli/base/heap.h"
#include "cli/openai/errors.h"
#include "cli/settings/settings.h"

struct connection;

/* What all of a server's connections share. */
struct connections {
    const struct server_settings *settings;
    /* With the headers read. It may answer, and the body is then discarded. */
    void (*screen)(struct connection *connection);
    /* With the body too. It must answer, now or later. */
    void (*handle)(struct connection *connection);
    /* One has finished an answer, or closed. */
    void (*on_change)(void *context);
    void *context;

    LIST_HEAD(, connection) all;
    uint32_t count;
    uint32_t answering;
    bool is_closing;       /* no connection is kept for another request */
    uint64_t answers[600]; /* by status */
};

struct http_request {
    enum http_method method;
    char *path; /* without the query, and with percent escapes undone */
    struct buffer authorization;
    bool is_cross_site; /* a browser sent it for another site's page */
    struct buffer body;
    double arrived_s;
    bool is_routine; /* logged only as a detail */
    char note[128];  /* for its line in the log */
};

enum connection_state {
    CONNECTION_READING,
    CONNECTION_HANDLING,
    CONNECTION_FLUSHING,
    CONNECTION_LINGERING, /* so that unread input does not reset it before the answer is read */
    CONNECTION_DROPPED,
};

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *shared;
    struct bufferevent *events;
    struct event *timer;
    struct event *stall_timer; /* runs while output waits, and none of it goes */
    char peer[64];
    bool is_in_excess; /* of --max-connections */

    enum connection_state state;
    struct http_request request;
    struct reading *reading;
    int status; /* of the answer, once it has begun */
    bool is_answering;
    bool is_kept_alive;
    bool is_chunked;

    /* For a handler that answers later. It is called if the client goes first. */
    void (*on_abandon)(void *handler);
    void *handler;
};

static inline struct timeval timeval_of(double seconds)
{
    return (struct timeval){(time_t)seconds,
                            (suseconds_t)((seconds - (double)(time_t)seconds) * 1e6)};
}

/* Takes the bufferevent. */
struct connection *connection_open(struct connections *shared, struct bufferevent *events,
                                   const char *peer);
void connection_close(struct connection *connection);

/* `headers` are whole lines, with the content's type. */
void connection_answer(struct connection *connection, int status, const char *headers,
                       const char *body, size_t size);
/* Releases `body`. */
void connection_answer_json(struct connection *connection, int status, json_t *body);
void connection_fail(struct connection *connection, const struct failure *failure);
PRINTF_LIKE(4)
void connection_refuse(struct connection *connection, int status, const char *code,
                       const char *format, ...);

/* Server-sent events. A client that has left too many unread is dropped. */
void connection_stream_begin(struct connection *connection);
void connection_stream_send(struct connection *connection, const char *bytes, size_t size);
void connection_stream_end(struct connection *connection);
