/* A link: frames over a stream socket, in both directions. Only link_linger waits.
 * A frame is three 32-bit numbers in the machine's byte order (kind, tag, size) and then its bytes.
 */
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include "runtime/buffer.h"
#include "runtime/error.h"

struct frame_header {
    uint32_t kind;
    uint32_t tag;
    uint32_t size;
};

struct frame {
    struct frame_header header;
    const char *bytes; /* at any alignment, until the next link_take */
};

/* Closed when zeroed. Its buffers keep their room, so steady traffic allocates nothing. */
struct link {
    bool is_open;
    bool has_closed; /* at the other end */
    int fd;
    uint64_t heard_bytes;
    struct frame_header header; /* of the frame that is arriving */
    size_t arrived;             /* its bytes so far, the header's included */
    struct buffer payload;
    struct buffer unsent;
    size_t sent; /* from the front of `unsent` */
};

enum link_news {
    LINK_QUIET,
    LINK_FRAME,
    LINK_BROKEN, /* only link_close may follow */
};

/* Takes the descriptor. */
void link_open(struct link *link, int fd, const troupe_allocator *allocator);
/* Sends the rest, and drops what comes until the other end closes or the clock reaches the
 * deadline. Without this, bytes that arrive after a close make TCP discard those that it has yet to
 * send. */
void link_linger(struct link *link, uint64_t deadline_ns);
/* Sends what it can first. Accepts a closed link. */
void link_close(struct link *link);

/* Queues a frame. Like any failure to send, a lack of memory shows in link_take. */
void link_post_parts(struct link *link, uint32_t kind, uint32_t tag, const struct iovec *parts,
                     size_t count);
void link_post(struct link *link, uint32_t kind, uint32_t tag, const void *bytes, size_t size);
void link_flush(struct link *link);

/* A frame of more than `max_bytes` breaks the link before any room is made for it. */
enum link_news link_take(struct link *link, size_t max_bytes, struct frame *frame,
                         struct error *error);

/* What to wait for. Poll ignores that of a closed link. */
struct pollfd link_interest(const struct link *link);
/* Waits for any of the descriptors, or for a time by the clock. */
void descriptors_wait(struct pollfd *descriptors, size_t count, uint64_t deadline_ns);
