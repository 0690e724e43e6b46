/* A link: frames over a stream socket, in both directions. Only link_linger waits.
 * A frame is three 32-bit numbers in the machine's byte order (kind, tag, size) and then its bytes.
 *
 * It travels as records: one for the header, and one for each LINK_RECORD_BYTES of the rest. Once
 * the link has a cipher, each record is encrypted and followed by its MAC. So a size is believed
 * only after it has been authenticated. */
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include "runtime/buffer.h"
#include "runtime/error.h"

enum {
    LINK_RECORD_BYTES = 1 << 16,
    LINK_KEY_BYTES = 32,
    LINK_MAC_BYTES = 16,
};

struct frame_header {
    uint32_t kind;
    uint32_t tag;
    uint32_t size;
};

struct frame {
    struct frame_header header;
    const char *bytes; /* at any alignment, until the next link_take */
};

/* Of one direction. */
struct link_key {
    unsigned char bytes[LINK_KEY_BYTES];
    uint64_t records; /* so far */
};

/* Each works in place on `size` bytes, which the MAC follows, and counts the record. */
struct link_cipher {
    void (*encrypt)(struct link_key *key, unsigned char *record, size_t size);
    bool (*decrypt)(struct link_key *key, unsigned char *record, size_t size);
};

/* Closed when zeroed. Its buffers keep their room, so steady traffic allocates nothing. */
struct link {
    bool is_open;
    bool has_closed; /* at the other end */
    int fd;
    /* Set between two frames, or never. */
    const struct link_cipher *cipher;
    struct link_key send_key;
    struct link_key receive_key;

    uint64_t received_bytes; /* with a cipher, only those that have been authenticated */
    unsigned char header_record[sizeof(struct frame_header) + LINK_MAC_BYTES];
    bool has_header;
    struct frame_header header; /* of the frame that is arriving */
    size_t payload_bytes;       /* in its whole records so far */
    size_t record_bytes;        /* of the record that is arriving */
    struct buffer payload;
    struct buffer unsent;
    size_t sent; /* from the front of `unsent` */
};

enum link_status {
    LINK_NO_FRAME,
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
enum link_status link_take(struct link *link, size_t max_bytes, struct frame *frame,
                           struct error *error);

/* What to wait for. Poll ignores that of a closed link. */
struct pollfd link_pollfd(const struct link *link);
/* Waits for any of the descriptors, or for a time by the clock. */
void descriptors_wait(struct pollfd *descriptors, size_t count, uint64_t deadline_ns);
