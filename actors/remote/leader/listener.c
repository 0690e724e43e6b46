/* Accepts connections and checks their handshakes. Each gets one small frame and a few seconds. */
#include "actors/remote/leader/listener.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define JOIN_TIMEOUT_NS (5 * NS_PER_S)

bool listener_open(struct listener *listener, struct listener_config config, struct error *error)
{
    listener->config = config;
    listener->is_open = address_listen(config.address, !config.key.is_set, &listener->fd, error);
    if (listener->is_open)
        return true;
    struct error cause = *error;
    if (cause.status == TROUPE_INVALID)
        cluster_key_explain(error);
    else
        error_format(error, TROUPE_SYSTEM, "listen",
                     "cannot listen on %s. Give --listen an address of this host and a free port",
                     cause.message);
    return false;
}

void listener_close(struct listener *listener)
{
    for (int i = 0; i < LISTENER_CONNECTIONS; i++)
        link_close(&listener->connections[i].link);
    if (listener->is_open) {
        /* Otherwise a child that the host has forked would keep the port open. */
        shutdown(listener->fd, SHUT_RDWR);
        close(listener->fd);
    }
    listener->is_open = false;
}

void listener_refuse(struct listener *listener, struct connection *connection,
                     const struct error *error)
{
    /* A health check connects and says nothing, and a worker that must wait will ask again. */
    bool is_routine = connection->link.received_bytes == 0 || error->status == TROUPE_BUSY;
    struct error refusal = *error;
    error_prepend(&refusal, "a connection from %s was refused", connection->peer.text);
    log_write(&listener->config.log, is_routine ? TROUPE_LOG_DEBUG : TROUPE_LOG_WARNING, "%s",
              refusal.message);
    if (!is_routine && error->status != TROUPE_CORRUPT)
        listener->refusal = refusal;
    /* A worker that was only slow may try again, so it gets no error. */
    if (error->status != TROUPE_TIMEOUT)
        close_frame_post(&connection->link, error);
    link_close(&connection->link);
}

/* Returns a free entry, or else closes the connection that has waited longest. */
static struct connection *connection_allocate(struct listener *listener)
{
    struct connection *oldest = listener->connections;
    for (struct connection *connection = listener->connections;
         connection < listener->connections + LISTENER_CONNECTIONS; connection++) {
        if (!connection->link.is_open)
            return connection;
        oldest = connection->due_ns < oldest->due_ns ? connection : oldest;
    }
    link_close(&oldest->link);
    return oldest;
}

static void connection_greet(struct listener *listener)
{
    struct address_text peer;
    int fd = address_accept(listener->fd, &peer);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            listener->paused_until_ns = listener->config.clock->now_ns + TIMEOUT_CLOCK_TICK_NS;
        return;
    }
    struct connection *connection = connection_allocate(listener);
    *connection = (struct connection){.peer = peer,
                                      .due_ns = listener->config.clock->now_ns + JOIN_TIMEOUT_NS};
    link_open(&connection->link, fd, listener->config.allocator);
    struct error error;
    if (handshake_greet(&connection->handshake, &connection->link, &error))
        link_flush(&connection->link);
    else
        listener_refuse(listener, connection, &error);
}

static bool join_check(const struct listener *listener, struct connection *connection,
                       const struct frame *frame, struct error *error)
{
    struct join *join = &connection->join;
    if (!handshake_accept(&connection->handshake, &listener->config.key, &connection->link, frame,
                          join, error))
        return false;
    frame_text_clean(join->host, sizeof join->host);
    frame_text_clean(join->device, sizeof join->device);
    const struct listener_config *config = &listener->config;
    if (join->identity.overrides == config->identity.overrides)
        return identity_check(config->identity, join->identity, error);
    link_post(&connection->link, FRAME_OVERRIDES, 0, config->overrides, strlen(config->overrides));
    return error_set(error, TROUPE_BUSY, "it must join again with the leader's --model-config");
}

static bool connection_handle(struct listener *listener, struct connection *connection)
{
    struct frame frame;
    struct error error;
    enum link_status status = link_take(&connection->link, FRAME_SMALL_BYTES, &frame, &error);
    if (status == LINK_FRAME && join_check(listener, connection, &frame, &error))
        return true;
    if (status == LINK_NO_FRAME && connection->due_ns > listener->config.clock->now_ns)
        return false;
    if (status == LINK_NO_FRAME)
        error_format(&error, TROUPE_TIMEOUT, NULL, "it did not ask to join");
    else if (status == LINK_BROKEN)
        error_format(&error, TROUPE_CORRUPT, NULL, "it does not speak Troupe's protocol");
    listener_refuse(listener, connection, &error);
    return false;
}

static bool is_listening(const struct listener *listener)
{
    return listener->is_open && listener->paused_until_ns <= listener->config.clock->now_ns;
}

struct connection *listener_next(struct listener *listener)
{
    if (is_listening(listener))
        connection_greet(listener);
    for (struct connection *connection = listener->connections;
         connection < listener->connections + LISTENER_CONNECTIONS; connection++) {
        if (connection->link.is_open && connection_handle(listener, connection))
            return connection;
    }
    return NULL;
}

void listener_pollfds(const struct listener *listener, struct pollfd *descriptors)
{
    for (int i = 0; i < LISTENER_CONNECTIONS; i++)
        descriptors[i] = link_pollfd(&listener->connections[i].link);
    descriptors[LISTENER_CONNECTIONS] =
        (struct pollfd){is_listening(listener) ? listener->fd : -1, POLLIN, 0};
}

uint64_t listener_due_ns(const struct listener *listener)
{
    uint64_t due_ns =
        listener->is_open && !is_listening(listener) ? listener->paused_until_ns : CLOCK_NEVER;
    for (int i = 0; i < LISTENER_CONNECTIONS; i++) {
        if (listener->connections[i].link.is_open)
            due_ns = MIN(due_ns, listener->connections[i].due_ns);
    }
    return due_ns;
}
