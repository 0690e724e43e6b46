/* One client's connection: HTTP/1.1 over a bufferevent, with a limit on every size and every wait.
 * libevent's own HTTP server cannot refuse a request before its body, or customise its errors.
 *
 * READING --> HANDLING --> FLUSHING --> READING again, or LINGERING
 *
 * A connection is admitted, and holds a slot of --max-connections, from the arrival of a request
 * until its response has been sent. Any other connection is idle, and may be closed to make room.
 *
 * Always: a connection is freed only from the event loop, never inside a call that a handler
 * makes. */
#pragma once

#include <event2/bufferevent.h>
#include <sys/queue.h>

#include "cli/http/budget.h"
#include "cli/http/cors.h"
#include "cli/http/error.h"
#include "cli/http/quota.h"
#include "cli/http/request.h"
#include "cli/settings/settings.h"

#define DROPPED_FOR_MEMORY "--request-memory was full"

struct connection;

/* What all of a server's connections share. */
struct connections {
    const struct server_settings *settings;
    /* Called once the headers are read. If it responds, the body is discarded. */
    void (*check_headers)(struct connection *connection);
    /* Called once the body is read. It must respond, now or later. */
    void (*handle)(struct connection *connection);
    /* Called with every error, even one before `check_headers`. It must respond at once. */
    void (*respond_error)(struct connection *connection, const struct http_error *error);
    /* Called when a connection has finished a response, or closed. */
    void (*on_change)(void *context);
    /* Called after a connection's input has been read. It may close any connection. */
    void (*after_read)(void *context);
    void *context;

    struct cors cors;
    struct budget *budget;
    uint32_t no_key; /* the key number for a client whose API key is not known */
    struct quota slots;
    TAILQ_HEAD(connection_list, connection) admitted;
    struct connection_list idle; /* the longest idle first */
    uint32_t count;
    uint32_t responding;
    bool is_closing;         /* no connection is kept for another request */
    uint64_t responses[600]; /* counts by HTTP status */
};

enum connection_state {
    CONNECTION_READING,
    CONNECTION_HANDLING,
    CONNECTION_FLUSHING,
    CONNECTION_LINGERING, /* drains input, which would otherwise reset the socket */
    CONNECTION_DROPPED,
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct connections *shared;
    struct bufferevent *events;
    struct event *timer;
    struct event *stall_timer; /* runs while output is waiting and the socket takes none */
    char peer[64];
    struct charge charge; /* its buffers and its request */
    bool is_admitted;
    double idle_s; /* when it last became idle or active */
    uint64_t sent; /* bytes that the socket has taken */

    enum connection_state state;
    struct http_request request;
    struct http_reader *reader;
    int status; /* the response's status, once it has begun */
    bool is_responding;
    bool is_kept_alive;
    bool is_chunked;
    bool is_paused; /* the socket is not read until the response has been flushed */

    /* A handler that responds later sets these. */
    void (*on_abandon)(void *handler);  /* the client has gone, or has been dropped */
    void (*on_writable)(void *handler); /* the socket has taken all of the output */
    void *handler;
};

static inline struct timeval timeval_of(double seconds)
{
    return (struct timeval){(time_t)seconds,
                            (suseconds_t)((seconds - (double)(time_t)seconds) * 1e6)};
}

/* Takes ownership of the bufferevent, which must have BEV_OPT_CLOSE_ON_FREE only if it uses TLS. */
struct connection *connection_open(struct connections *shared, struct bufferevent *events,
                                   const char *peer);
void connection_close(struct connection *connection);
/* Abandons the handler at once, and closes the connection soon. `why` is for the log. */
void connection_drop(struct connection *connection, const char *why);
/* NULL if no connection is idle. A connection with an unread request counts as newly idle. */
struct connection *connections_longest_idle(struct connections *shared);
/* Gives the request a slot of --max-connections, if need be by dropping a client that has stopped
 * reading. */
bool connection_admit(struct connection *connection);

/* Every response is made of these two calls, with its body between them. `headers` are whole lines,
 * including Content-Type. `framing` is the Content-Length or Transfer-Encoding line. */
void connection_send_head(struct connection *connection, int status, const char *headers,
                          const char *framing);
void connection_end_response(struct connection *connection);

/* These three note an error in the log line, and pass it to `respond_error`. */
void connection_respond_error(struct connection *connection, struct http_error error);
void connection_fail(struct connection *connection, const struct failure *failure);
PRINTF_LIKE(4)
void connection_refuse(struct connection *connection, int status, const char *code,
                       const char *format, ...);
