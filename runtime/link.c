/* Sends and receives a link's records. No call here raises SIGPIPE. */
#include "runtime/link.h"

#include <errno.h>
#include <string.h>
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
        struct pollfd descriptor = link_pollfd(link);
        descriptors_wait(&descriptor, 1, deadline_ns);
    } while (clock_now_ns() < deadline_ns);
}

void link_close(struct link *link)
{
    if (!link->is_open)
        return;
    link_flush(link);
    /* A child that the host has forked keeps the socket open, so close alone would not end it. */
    shutdown(link->fd, SHUT_WR);
    close(link->fd);
    buffer_free(&link->payload);
    buffer_free(&link->unsent);
    *link = (struct link){0};
}

static size_t mac_bytes(const struct link *link)
{
    return link->cipher ? LINK_MAC_BYTES : 0;
}

/* Ends the record that starts at `start` in `unsent`. */
static void record_end(struct link *link, size_t start)
{
    size_t size = link->unsent.size - start;
    if (link->cipher && buffer_extend(&link->unsent, LINK_MAC_BYTES))
        link->cipher->encrypt(&link->send_key, (unsigned char *)link->unsent.bytes + start, size);
}

void link_post_parts(struct link *link, uint32_t kind, uint32_t tag, const struct iovec *parts,
                     size_t count)
{
    struct buffer *unsent = &link->unsent;
    struct frame_header header = {kind, tag, 0};
    for (size_t i = 0; i < count; i++)
        header.size += (uint32_t)parts[i].iov_len;
    size_t start = unsent->size;
    buffer_append(unsent, &header, sizeof header);
    for (size_t i = 0, room = 0; i < count; i++) {
        for (size_t done = 0, size; done < parts[i].iov_len; done += size, room -= size) {
            if (room == 0) {
                record_end(link, start);
                start = unsent->size;
                room = LINK_RECORD_BYTES;
            }
            size = MIN(room, parts[i].iov_len - done);
            buffer_append(unsent, (const char *)parts[i].iov_base + done, size);
        }
    }
    record_end(link, start);
}

void link_post(struct link *link, uint32_t kind, uint32_t tag, const void *bytes, size_t size)
{
    link_post_parts(link, kind, tag, &(struct iovec){(void *)bytes, size}, 1);
}

/* A failed send is not reported here, because the peer's last frames may still be unread. */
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

/* Receives until the record has `end` bytes. */
static enum link_status bytes_receive(struct link *link, unsigned char *record, size_t end,
                                      struct error *error)
{
    while (link->record_bytes < end) {
        ssize_t count =
            recv(link->fd, record + link->record_bytes, end - link->record_bytes, MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return LINK_NO_FRAME;
        if (count <= 0) {
            link->has_closed = count == 0 || errno == ECONNRESET;
            if (link->has_closed)
                error_format(error, TROUPE_DEVICE, NULL, "the link closed");
            else
                error_format_errno(error, errno, "the link broke");
            return LINK_BROKEN;
        }
        link->record_bytes += (size_t)count;
        link->received_bytes += link->cipher ? 0 : (size_t)count;
    }
    link->record_bytes = 0;
    return LINK_FRAME;
}

/* `record` has room for `size` bytes and a MAC. */
static enum link_status record_receive(struct link *link, unsigned char *record, size_t size,
                                       struct error *error)
{
    enum link_status status = bytes_receive(link, record, size + mac_bytes(link), error);
    if (status != LINK_FRAME || !link->cipher)
        return status;
    if (!link->cipher->decrypt(&link->receive_key, record, size)) {
        error_format(error, TROUPE_DEVICE, NULL, "a frame was damaged or forged on the link");
        return LINK_BROKEN;
    }
    link->received_bytes += size;
    return LINK_FRAME;
}

static bool header_accept(struct link *link, size_t max_bytes, struct error *error)
{
    memcpy(&link->header, link->header_record, sizeof link->header);
    if (link->header.size > max_bytes)
        return error_set(error, TROUPE_CORRUPT, "a frame of %u bytes came, where %zu is the most",
                         link->header.size, max_bytes);
    link->has_header = true;
    link->payload_bytes = 0;
    buffer_truncate(&link->payload, 0);
    return buffer_extend(&link->payload, link->header.size + mac_bytes(link)) ||
           error_no_memory(error);
}

enum link_status link_take(struct link *link, size_t max_bytes, struct frame *frame,
                           struct error *error)
{
    if (link->unsent.failed) {
        *error = error_out_of_memory;
        return LINK_BROKEN;
    }
    if (!link->has_header) {
        enum link_status status =
            record_receive(link, link->header_record, sizeof link->header, error);
        if (status != LINK_FRAME)
            return status;
        if (!header_accept(link, max_bytes, error))
            return LINK_BROKEN;
    }
    /* Each record overwrites the MAC of the one before it. */
    while (link->payload_bytes < link->header.size) {
        size_t size = MIN(link->header.size - link->payload_bytes, LINK_RECORD_BYTES);
        unsigned char *record = (unsigned char *)link->payload.bytes + link->payload_bytes;
        enum link_status status = record_receive(link, record, size, error);
        if (status != LINK_FRAME)
            return status;
        link->payload_bytes += size;
    }
    *frame = (struct frame){link->header, link->payload.bytes};
    link->has_header = false;
    return LINK_FRAME;
}

struct pollfd link_pollfd(const struct link *link)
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
