/* Accepts, greets and examines. A guest gets one small frame and a few seconds. */
#include "actors/remote/leader/listener.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define GUEST_PATIENCE_NS (5 * NS_PER_S)

bool lobby_open(struct lobby *lobby, const char *address, struct error *error)
{
    lobby->is_open = address_listen(address, !lobby->key.is_set, &lobby->listener, error);
    if (lobby->is_open)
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

void lobby_close(struct lobby *lobby)
{
    for (int i = 0; i < LOBBY_GUESTS; i++)
        link_close(&lobby->guests[i].link);
    if (lobby->is_open) {
        /* Or a child that the host has forked would keep the port. */
        shutdown(lobby->listener, SHUT_RDWR);
        close(lobby->listener);
    }
    lobby->is_open = false;
}

void lobby_refuse(struct lobby *lobby, struct guest *guest, const struct error *error)
{
    /* A health check connects and says nothing, and a worker that must wait will ask again. */
    bool is_routine = guest->link.heard_bytes == 0 || error->status == TROUPE_BUSY;
    struct error refusal = *error;
    error_prepend(&refusal, "a connection from %s was refused", guest->peer.text);
    log_write(&lobby->log, is_routine ? TROUPE_LOG_DEBUG : TROUPE_LOG_WARNING, "%s",
              refusal.message);
    if (!is_routine && error->status != TROUPE_CORRUPT)
        lobby->refusal = refusal;
    /* One that was only slow may try again, so it is told nothing. */
    if (error->status != TROUPE_TIMEOUT)
        farewell_post(&guest->link, error);
    link_close(&guest->link);
}

/* A free place, or else that of whoever has waited longest. */
static struct guest *place_find(struct lobby *lobby)
{
    struct guest *oldest = lobby->guests;
    for (struct guest *guest = lobby->guests; guest < lobby->guests + LOBBY_GUESTS; guest++) {
        if (!guest->link.is_open)
            return guest;
        oldest = guest->due_ns < oldest->due_ns ? guest : oldest;
    }
    link_close(&oldest->link);
    return oldest;
}

static void guest_greet(struct lobby *lobby)
{
    struct address_text peer;
    int fd = address_accept(lobby->listener, &peer);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            lobby->deaf_until_ns = lobby->watch->now_ns + WATCH_TICK_NS;
        return;
    }
    struct guest *guest = place_find(lobby);
    *guest = (struct guest){.peer = peer, .due_ns = lobby->watch->now_ns + GUEST_PATIENCE_NS};
    link_open(&guest->link, fd, lobby->allocator);
    struct error error;
    if (handshake_greet(&guest->handshake, &guest->link, &error))
        link_flush(&guest->link);
    else
        lobby_refuse(lobby, guest, &error);
}

static bool join_check(const struct lobby *lobby, struct guest *guest, const struct frame *frame,
                       struct error *error)
{
    struct join *join = &guest->join;
    if (!handshake_accept(&guest->handshake, &lobby->key, &guest->link, frame, join, error))
        return false;
    frame_text_clean(join->host, sizeof join->host);
    frame_text_clean(join->device, sizeof join->device);
    return identity_check(lobby->identity, join->identity, error);
}

static bool guest_hear(struct lobby *lobby, struct guest *guest)
{
    struct frame frame;
    struct error error;
    enum link_news news = link_take(&guest->link, FRAME_SMALL_BYTES, &frame, &error);
    if (news == LINK_FRAME && join_check(lobby, guest, &frame, &error))
        return true;
    if (news == LINK_QUIET && guest->due_ns > lobby->watch->now_ns)
        return false;
    if (news == LINK_QUIET)
        error_format(&error, TROUPE_TIMEOUT, NULL, "it did not ask to join");
    else if (news == LINK_BROKEN)
        error_format(&error, TROUPE_CORRUPT, NULL, "it does not speak Troupe's protocol");
    lobby_refuse(lobby, guest, &error);
    return false;
}

static bool is_listening(const struct lobby *lobby)
{
    return lobby->is_open && lobby->deaf_until_ns <= lobby->watch->now_ns;
}

struct guest *lobby_next(struct lobby *lobby)
{
    if (is_listening(lobby))
        guest_greet(lobby);
    for (struct guest *guest = lobby->guests; guest < lobby->guests + LOBBY_GUESTS; guest++) {
        if (guest->link.is_open && guest_hear(lobby, guest))
            return guest;
    }
    return NULL;
}

void lobby_interests(const struct lobby *lobby, struct pollfd *descriptors)
{
    for (int i = 0; i < LOBBY_GUESTS; i++)
        descriptors[i] = link_interest(&lobby->guests[i].link);
    descriptors[LOBBY_GUESTS] =
        (struct pollfd){is_listening(lobby) ? lobby->listener : -1, POLLIN, 0};
}

uint64_t lobby_due_ns(const struct lobby *lobby)
{
    uint64_t due_ns = lobby->is_open && !is_listening(lobby) ? lobby->deaf_until_ns : CLOCK_NEVER;
    for (int i = 0; i < LOBBY_GUESTS; i++) {
        if (lobby->guests[i].link.is_open)
            due_ns = MIN(due_ns, lobby->guests[i].due_ns);
    }
    return due_ns;
}
