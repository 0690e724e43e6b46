/* Binds the address, and wraps each socket in a bufferevent. */
#include "cli/server/listener.h"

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

enum {
    EXCESS_CONNECTIONS = 64,
    OTHER_DESCRIPTORS = 192, /* for the engine, its ranks and a driver */
    PAUSE_US = 100 * 1000,
    /* The kernel would otherwise hold megabytes for each client that does not read. */
    UNSENT_MOST_BYTES = 64 << 10,
};

void listener_resume(struct listener *listener)
{
    if (listener->socket && listener->connections->count < listener->most + EXCESS_CONNECTIONS)
        evconnlistener_enable(listener->socket);
}

static void on_accept(struct evconnlistener *socket, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *context)
{
    struct listener *listener = context;
    struct event_base *base = evconnlistener_get_base(socket);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_MOST_BYTES}, sizeof(int));
    char peer[64] = "?";
    getnameinfo(address, (socklen_t)size, peer, sizeof peer, NULL, 0, NI_NUMERICHOST);
    int options = BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS;
    struct bufferevent *events =
        listener->tls ? bufferevent_openssl_socket_new(base, fd, heap_check(SSL_new(listener->tls)),
                                                       BUFFEREVENT_SSL_ACCEPTING, options)
                      : bufferevent_socket_new(base, fd, options);
    struct connection *connection =
        connection_open(listener->connections, heap_check(events), peer);
    connection->is_in_excess = listener->connections->count > listener->most;
    if (listener->connections->count >= listener->most + EXCESS_CONNECTIONS)
        evconnlistener_disable(socket);
}

/* As when descriptors have run out. Trying again at once would only spin. */
static void on_fault(struct evconnlistener *socket, void *context)
{
    struct listener *listener = context;
    console_log(TROUPE_LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(socket);
    evtimer_add(listener->pause, &(struct timeval){.tv_usec = PAUSE_US});
}

static void on_pause_end(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    listener_resume(listener);
}

static uint32_t connections_allow(uint32_t wanted)
{
    rlim_t others = EXCESS_CONNECTIONS + OTHER_DESCRIPTORS;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(wanted + others, limit.rlim_max));
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur >= wanted + others)
        return wanted;
    uint32_t most = (uint32_t)(limit.rlim_cur - MIN(others, limit.rlim_cur / 2));
    console_log(TROUPE_LOG_WARNING, "`ulimit -n` allows only %u connections", most);
    return MIN(most, wanted);
}

static char *url_make(const struct listener *listener, const char *host)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char port[8] = "";
    if (getsockname(evconnlistener_get_fd(listener->socket), (struct sockaddr *)&address, &size) ==
        0)
        getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    return heap_format(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                       listener->tls ? "https" : "http", host, port);
}

bool listener_open(struct listener *listener, struct event_base *base,
                   struct connections *connections, struct failure *failure)
{
    const struct server_settings *settings = connections->settings;
    *listener = (struct listener){.connections = connections,
                                  .most = connections_allow(settings->max_connections)};
    if (!tls_open(&listener->tls, settings, failure))
        return false;
    SCOPED char *port = heap_format("%u", settings->port);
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
    evconnlistener_set_error_cb(listener->socket, on_fault);
    listener->pause = heap_check(evtimer_new(base, on_pause_end, listener));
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
