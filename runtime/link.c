/* Moves a link's bytes. No call here raises SIGPIPE. */
#include "runtime/link.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/integer.h"

void link_open(struct link *link, int fd, const troupe_allocator *allocator)
{
    *link = (struct link){
        .is_open = true, .fd = fd, .payload.allocator = allocator, .unsent.allocator = allocator};
}

void link_linger(struct link *link, uint64_t deadline_ns)
{
    do {
        link_flush(link);
        char dropped[4096];
        ssize_t count = recv(link->fd, dropped, sizeof dropped, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
            return;
        struct pollfd interest = link_interest(link);
        descriptors_wait(&interest, 1, deadline_ns);
    } while (clock_now_ns() < deadline_ns);
}

void link_close(struct link *link)
{
    if (!link->is_open)
        return;
    link_flush(link);
    /* A host that has forked holds the socket open, whatever this process closes. */
    shutdown(link->fd, SHUT_WR);
    close(link->fd);
    buffer_free(&link->payload);
    buffer_free(&link->unsent);
    *link = (struct link){0};
}

void link_post_parts(struct link *link, uint32_t kind, uint32_t tag, const struct iovec *parts,
                     size_t count)
{
    struct frame_header header = {kind, tag, 0};
    for (size_t i = 0; i < count; i++)
        header.size += (uint32_t)parts[i].iov_len;
    buffer_append(&link->unsent, &header, sizeof header);
    for (size_t i = 0; i < count; i++) {
        if (parts[i].iov_len)
            buffer_append(&link->unsent, parts[i].iov_base, parts[i].iov_len);
    }
}

void link_post(struct link *link, uint32_t kind, uint32_t tag, const void *bytes, size_t size)
{
    link_post_parts(link, kind, tag, &(struct iovec){(void *)bytes, size}, 1);
}

/* If the peer has gone, its last words may still be there to read, so that is not said here. */
void link_flush(struct link *link)
{
    struct buffer *unsent = &link->unsent;
    while (link->sent < unsent->size && !unsent->failed) {
        ssize_t count = send(link->fd, unsent->bytes + link->sent, unsent->size - link->sent,
                             MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        link->sent = count < 0 ? unsent->size : link->sent + (size_t)count;
    }
    buffer_truncate(unsent, 0);
    link->sent = 0;
}

/* Receives until `arrived` is `end`, into bytes that stand for `start` onwards. */
static enum link_news part_receive(struct link *link, char *bytes, size_t start, size_t end,
                                   struct error *error)
{
    while (link->arrived < end) {
        ssize_t count =
            recv(link->fd, bytes + (link->arrived - start), end - link->arrived, MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return LINK_QUIET;
        if (count <= 0) {
            link->has_closed = count == 0 || errno == ECONNRESET;
            if (link->has_closed)
                error_format(error, TROUPE_DEVICE, NULL, "the link closed");
            else
                error_format_errno(error, errno, "the link broke");
            return LINK_BROKEN;
        }
        link->arrived += (size_t)count;
        link->heard_bytes += (size_t)count;
    }
    return LINK_FRAME;
}

static bool payload_reserve(struct link *link, size_t max_bytes, struct error *error)
{
    if (link->header.size > max_bytes)
        return error_set(error, TROUPE_CORRUPT, "a frame of %u bytes came, where %zu is the most",
                         link->header.size, max_bytes);
    buffer_truncate(&link->payload, 0);
    return buffer_extend(&link->payload, link->header.size) || error_no_memory(error);
}

enum link_news link_take(struct link *link, size_t max_bytes, struct frame *frame,
                         struct error *error)
{
    const size_t header_bytes = sizeof link->header;
    if (link->unsent.failed) {
        *error = error_out_of_memory;
        return LINK_BROKEN;
    }
    if (link->arrived < header_bytes) {
        enum link_news news = part_receive(link, (char *)&link->header, 0, header_bytes, error);
        if (news != LINK_FRAME)
            return news;
        if (!payload_reserve(link, max_bytes, error))
            return LINK_BROKEN;
    }
    enum link_news news = part_receive(link, link->payload.bytes, header_bytes,
                                       header_bytes + link->header.size, error);
    if (news == LINK_FRAME) {
        *frame = (struct frame){link->header, link->payload.bytes};
        link->arrived = 0;
    }
    return news;
}

struct pollfd link_interest(const struct link *link)
{
    short events = link->unsent.size ? POLLIN | POLLOUT : POLLIN;
    return (struct pollfd){link->is_open ? link->fd : -1, events, 0};
}

void descriptors_wait(struct pollfd *descriptors, size_t count, uint64_t deadline_ns)
{
    uint64_t now_ns = clock_now_ns();
    struct timespec timeout = clock_timespec(deadline_ns - MIN(deadline_ns, now_ns));
    ppoll(descriptors, count, deadline_ns == CLOCK_NEVER ? NULL : &timeout, NULL);
}
