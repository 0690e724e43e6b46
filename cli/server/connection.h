/* One client's connection: HTTP/1.1 over a bufferevent, with a limit on every size and every wait.
 * libevent's own HTTP server cannot refuse a request before its body, or word its own errors.
 *
 *   READING --> HANDLING --> FLUSHING --> READING again, or LINGERING
 *
 * One is admitted while it has a place in --max-connections, from when a request has arrived until
 * its answer has been sent. Any other is idle, and may be closed to make room.
 *
 * Always: it is freed only from the event loop, and never inside a call that a handler makes. */
#pragma once

#include <event2/bufferevent.h>
#include <http_parser.h>
#include <sys/queue.h>

#include "cli/base/heap.h"
#include "cli/openai/errors.h"
#include "cli/server/budget.h"
#include "cli/server/quota.h"
#include "cli/settings/settings.h"

#define JSON_HEADERS "Content-Type: application/json\r\n"
#define STREAM_HEADERS \
    "Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"
#define DROPPED_FOR_MEMORY "--request-memory was full"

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
    /* One has been read. Any connection may be closed during the call. */
    void (*after_read)(void *context);
    void *context;

    struct budget *budget;
    uint32_t no_key; /* the number that stands for a client whose key is not known */
    struct quota places;
    TAILQ_HEAD(connection_list, connection) admitted;
    struct connection_list idle; /* the longest idle first */
    uint32_t count;
    uint32_t answering;
    bool is_closing;       /* no connection is kept for another request */
    uint64_t answers[600]; /* by status */
};

struct http_request {
    enum http_method method;
    char *path; /* without the query, and with percent escapes undone */
    struct buffer authorization;
    uint32_t key;                  /* its number */
    bool is_cross_site;            /* a browser sent it for another site's page */
    struct evbuffer *body;         /* in pieces, so that it grows without a copy; NULL if empty */
    struct json_estimate estimate; /* of the body */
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
    TAILQ_ENTRY(connection) link;
    struct connections *shared;
    struct bufferevent *events;
    struct event *timer;
    struct event *stall_timer; /* runs while output waits, and none of it goes */
    char peer[64];
    struct charge charge; /* its buffers, and its request's */
    bool is_admitted;
    double idle_s; /* since when */
    uint64_t sent; /* bytes that the socket has taken */

    enum connection_state state;
    struct http_request request;
    struct reading *reading;
    int status; /* of the answer, once it has begun */
    bool is_answering;
    bool is_kept_alive;
    bool is_chunked;
    bool is_paused; /* its socket is not read until the answer has been flushed */

    /* For a handler that answers later. */
    void (*on_abandon)(void *handler);  /* the client has gone, or has been dropped */
    void (*on_writable)(void *handler); /* the socket has taken all of the output */
    void *handler;
};

static inline struct timeval timeval_of(double seconds)
{
    return (struct timeval){(time_t)seconds,
                            (suseconds_t)((seconds - (double)(time_t)seconds) * 1e6)};
}

/* Takes the bufferevent, which must close its socket only if it has TLS. */
struct connection *connection_open(struct connections *shared, struct bufferevent *events,
                                   const char *peer);
void connection_close(struct connection *connection);
/* Abandons its handler at once, and closes it soon. `why` is for the log. */
void connection_drop(struct connection *connection, const char *why);
/* NULL if none is idle. One whose request has arrived, and is yet to be read, counts as new. */
struct connection *connections_longest_idle(struct connections *shared);
/* Gives its request a place, if need be that of a client which has stopped reading. */
bool connection_admit(struct connection *connection);

/* Every answer below is made of these two, with its body between. `headers` are whole lines, with
 * the content's type, and `framing` is the line that says where the body ends. */
void connection_send_head(struct connection *connection, int status, const char *headers,
                          const char *framing);
void connection_end_answer(struct connection *connection);

void connection_answer(struct connection *connection, int status, const char *headers,
                       const char *body, size_t size);
/* Releases `body`. */
void connection_answer_json(struct connection *connection, int status, json_t *body);
/* JSON with the status 200. Takes what is in `body`. */
void connection_answer_buffer(struct connection *connection, struct evbuffer *body);
void connection_fail(struct connection *connection, const struct failure *failure);
PRINTF_LIKE(4)
void connection_refuse(struct connection *connection, int status, const char *code,
                       const char *format, ...);

/* An answer with the status 200, whose length is not yet known. */
void connection_body_begin(struct connection *connection, const char *headers);
void connection_body_send(struct connection *connection, const char *bytes, size_t size);
void connection_body_end(struct connection *connection);
/* So much waits for the socket that nothing more should be sent before on_writable. */
bool connection_is_blocked(const struct connection *connection);
