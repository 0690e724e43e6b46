/* Accepts, greets and examines. A guest gets one small frame and a few seconds. */
#include "actors/remote/leader/listener.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define JOINER_TIMEOUT_NS (5 * NS_PER_S)

bool listener_open(struct listener *listener, const char *address, struct error *error)
{
    listener->is_open = address_listen(address, !listener->key.is_set, &listener->listener, error);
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
    for (int i = 0; i < LISTENER_JOINERS; i++)
        link_close(&listener->joiners[i].link);
    if (listener->is_open) {
        /* Or a child that the host has forked would keep the port. */
        shutdown(listener->listener, SHUT_RDWR);
        close(listener->listener);
    }
    listener->is_open = false;
}

void listener_refuse(struct listener *listener, struct joiner *joiner, const struct error *error)
{
    /* A health check connects and says nothing, and a worker that must wait will ask again. */
    bool is_routine = joiner->link.received_bytes == 0 || error->status == TROUPE_BUSY;
    struct error refusal = *error;
    error_prepend(&refusal, "a connection from %s was refused", joiner->peer.text);
    log_write(&listener->log, is_routine ? TROUPE_LOG_DEBUG : TROUPE_LOG_WARNING, "%s",
              refusal.message);
    if (!is_routine && error->status != TROUPE_CORRUPT)
        listener->refusal = refusal;
    /* One that was only slow may try again, so it is told nothing. */
    if (error->status != TROUPE_TIMEOUT)
        farewell_post(&joiner->link, error);
    link_close(&joiner->link);
}

/* A free place, or else that of whoever has waited longest. */
static struct joiner *place_find(struct listener *listener)
{
    struct joiner *oldest = listener->joiners;
    for (struct joiner *joiner = listener->joiners; joiner < listener->joiners + LISTENER_JOINERS;
         joiner++) {
        if (!joiner->link.is_open)
            return joiner;
        oldest = joiner->due_ns < oldest->due_ns ? joiner : oldest;
    }
    link_close(&oldest->link);
    return oldest;
}

static void joiner_greet(struct listener *listener)
{
    struct address_text peer;
    int fd = address_accept(listener->listener, &peer);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            listener->deaf_until_ns = listener->watch->now_ns + WATCH_TICK_NS;
        return;
    }
    struct joiner *joiner = place_find(listener);
    *joiner = (struct joiner){.peer = peer, .due_ns = listener->watch->now_ns + JOINER_TIMEOUT_NS};
    link_open(&joiner->link, fd, listener->allocator);
    struct error error;
    if (handshake_greet(&joiner->handshake, &joiner->link, &error))
        link_flush(&joiner->link);
    else
        listener_refuse(listener, joiner, &error);
}

static bool join_check(const struct listener *listener, struct joiner *joiner,
                       const struct frame *frame, struct error *error)
{
    struct join *join = &joiner->join;
    if (!handshake_accept(&joiner->handshake, &listener->key, &joiner->link, frame, join, error))
        return false;
    frame_text_clean(join->host, sizeof join->host);
    frame_text_clean(join->device, sizeof join->device);
    return identity_check(listener->identity, join->identity, error);
}

static bool joiner_handle(struct listener *listener, struct joiner *joiner)
{
    struct frame frame;
    struct error error;
    enum link_status status = link_take(&joiner->link, FRAME_SMALL_BYTES, &frame, &error);
    if (status == LINK_FRAME && join_check(listener, joiner, &frame, &error))
        return true;
    if (status == LINK_NO_FRAME && joiner->due_ns > listener->watch->now_ns)
        return false;
    if (status == LINK_NO_FRAME)
        error_format(&error, TROUPE_TIMEOUT, NULL, "it did not ask to join");
    else if (status == LINK_BROKEN)
        error_format(&error, TROUPE_CORRUPT, NULL, "it does not speak Troupe's protocol");
    listener_refuse(listener, joiner, &error);
    return false;
}

static bool is_listening(const struct listener *listener)
{
    return listener->is_open && listener->deaf_until_ns <= listener->watch->now_ns;
}

struct joiner *listener_next(struct listener *listener)
{
    if (is_listening(listener))
        joiner_greet(listener);
    for (struct joiner *joiner = listener->joiners; joiner < listener->joiners + LISTENER_JOINERS;
         joiner++) {
        if (joiner->link.is_open && joiner_handle(listener, joiner))
            return joiner;
    }
    return NULL;
}

void listener_interests(const struct listener *listener, struct pollfd *descriptors)
{
    for (int i = 0; i < LISTENER_JOINERS; i++)
        descriptors[i] = link_pollfd(&listener->joiners[i].link);
    descriptors[LISTENER_JOINERS] =
        (struct pollfd){is_listening(listener) ? listener->listener : -1, POLLIN, 0};
}

uint64_t listener_due_ns(const struct listener *listener)
{
    uint64_t due_ns =
        listener->is_open && !is_listening(listener) ? listener->deaf_until_ns : CLOCK_NEVER;
    for (int i = 0; i < LISTENER_JOINERS; i++) {
        if (listener->joiners[i].link.is_open)
            due_ns = MIN(due_ns, listener->joiners[i].due_ns);
    }
    return due_ns;
}
