/* Binds the address, and wraps each socket in a bufferevent. */
#include "cli/http/listener.h"

#include <errno.h>
#include <event2/bufferevent_ssl.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "cli/base/console.h"
#include "cli/base/wait.h"

#define MIN_IDLE_S 0.02 /* time for a new connection to send its request */
#define ERROR_PAUSE_S 0.1
#define POLL_S 0.02

enum {
    EXCESS_CONNECTIONS = 64,
    OTHER_DESCRIPTORS = 192, /* reserved for the engine, its ranks and a driver */
    ACCEPTED_AT_ONCE = 1024, /* before the rest of the event loop gets a turn */
    CLOSED_AT_ONCE = 32,     /* when descriptors have run out */
    /* The kernel would otherwise hold megabytes for each client that does not read. */
    UNSENT_MAX_BYTES = 64 << 10,
};

static void listener_pause(struct listener *listener, double seconds)
{
    struct timeval wait = timeval_of(seconds);
    evconnlistener_disable(listener->socket);
    evtimer_add(listener->pause, &wait);
}

/* Closes the longest idle connection, or else pauses until there is one to close. */
static bool idle_close(struct listener *listener)
{
    struct connection *oldest = connections_longest_idle(listener->connections);
    double wait_s = oldest ? oldest->idle_s + MIN_IDLE_S - clock_now_s() : ERROR_PAUSE_S;
    if (wait_s > 0) {
        listener_pause(listener, wait_s);
        return false;
    }
    connection_close(oldest);
    return true;
}

/* Returns whether there is room for another connection. */
static bool room_make(struct listener *listener)
{
    return listener->connections->count < listener->capacity || idle_close(listener);
}

static void socket_adopt(struct listener *listener, int fd, struct sockaddr *address,
                         socklen_t size)
{
    struct event_base *base = evconnlistener_get_base(listener->socket);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_MAX_BYTES}, sizeof(int));
    char peer[64] = "?";
    getnameinfo(address, size, peer, sizeof peer, NULL, 0, NI_NUMERICHOST);
    int options = BEV_OPT_DEFER_CALLBACKS | (listener->tls ? BEV_OPT_CLOSE_ON_FREE : 0);
    struct bufferevent *events =
        listener->tls
            ? bufferevent_openssl_socket_new(base, fd, alloc_check(SSL_new(listener->tls)),
                                             BUFFEREVENT_SSL_ACCEPTING, options)
            : bufferevent_socket_new(base, fd, options);
    connection_open(listener->connections, alloc_check(events), peer);
}

static void on_accept(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *context)
{
    (void)socket;
    struct listener *listener = context;
    socket_adopt(listener, fd, address, (socklen_t)size);
    if (++listener->accepted % ACCEPTED_AT_ONCE == 0)
        listener_pause(listener, 0);
    else
        room_make(listener);
}

/* Polling takes at most half of the loop's time. It is skipped with TLS, because a handshake needs
 * turns of the loop anyway. */
void listener_poll(struct listener *listener)
{
    double began_s = clock_now_s();
    if (!listener->socket || listener->tls || began_s < listener->next_poll_s)
        return;
    for (int i = 0; i < ACCEPTED_AT_ONCE && room_make(listener); i++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        int fd = accept4(evconnlistener_get_fd(listener->socket), (struct sockaddr *)&address,
                         &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            break;
        socket_adopt(listener, fd, (struct sockaddr *)&address, size);
    }
    double now_s = clock_now_s();
    listener->next_poll_s = now_s + MAX(now_s - began_s, POLL_S);
}

/* Called when accept fails, as when descriptors have run out. An immediate retry would only
 * spin. */
static void on_accept_error(struct evconnlistener *socket, void *context)
{
    (void)socket;
    struct listener *listener = context;
    if ((errno == EMFILE || errno == ENFILE) && !TAILQ_EMPTY(&listener->connections->idle)) {
        listener_pause(listener, 0);
        for (int i = 0; i < CLOSED_AT_ONCE && !TAILQ_EMPTY(&listener->connections->idle); i++) {
            if (!idle_close(listener))
                break;
        }
        return;
    }
    console_log(TROUPE_LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    listener_pause(listener, ERROR_PAUSE_S);
}

static void on_pause_end(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct listener *listener = context;
    if (room_make(listener))
        evconnlistener_enable(listener->socket);
}

static void limits_set(struct listener *listener, uint32_t wanted)
{
    rlim_t others = EXCESS_CONNECTIONS + OTHER_DESCRIPTORS;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    /* With TLS, closed connections keep their descriptors until the loop's next turn. */
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(wanted + others + ACCEPTED_AT_ONCE, limit.rlim_max));
    setrlimit(RLIMIT_NOFILE, &limit);
    rlim_t spare = MIN(others, limit.rlim_cur / 2);
    listener->max = (uint32_t)MIN(wanted, limit.rlim_cur - spare);
    listener->capacity = listener->max + (uint32_t)(spare * EXCESS_CONNECTIONS / others);
    if (listener->max < wanted)
        console_log(TROUPE_LOG_WARNING, "`ulimit -n` allows only %u connections", listener->max);
}

static char *url_make(const struct listener *listener, const char *host)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char port[8] = "";
    if (getsockname(evconnlistener_get_fd(listener->socket), (struct sockaddr *)&address, &size) ==
        0)
        getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    return alloc_format(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                        listener->tls ? "https" : "http", host, port);
}

bool listener_open(struct listener *listener, struct event_base *base,
                   struct connections *connections, struct failure *failure)
{
    const struct server_settings *settings = connections->settings;
    *listener = (struct listener){.connections = connections};
    limits_set(listener, settings->max_connections);
    if (!tls_open(&listener->tls, settings, failure))
        return false;
    SCOPED char *port = alloc_format("%u", settings->port);
    struct addrinfo *found;
    int status =
        getaddrinfo(settings->host, port,
                    &(struct addrinfo){.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return fail_usage(failure, "--host: %s: %s", settings->host, gai_strerror(status));
    unsigned options = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    for (struct addrinfo *each = found; each && !listener->socket; each = each->ai_next)
        listener->socket = evconnlistener_new_bind(base, on_accept, listener, options, SOMAXCONN,
                                                   each->ai_addr, (int)each->ai_addrlen);
    int cause = errno;
    freeaddrinfo(found);
    if (!listener->socket)
        return fail(failure, TROUPE_SYSTEM,
                    "cannot listen on %s, port %s: %s. Give another --host or --port",
                    settings->host, port, strerror(cause));
    evconnlistener_set_error_cb(listener->socket, on_accept_error);
    listener->pause = alloc_check(evtimer_new(base, on_pause_end, listener));
    listener->url = url_make(listener, settings->host);
    return true;
}

void listener_close(struct listener *listener)
{
    if (listener->socket) {
        evconnlistener_free(listener->socket);
        event_free(listener->pause);
    }
    SSL_CTX_free(listener->tls);
    free(listener->url);
    *listener = (struct listener){0};
}
