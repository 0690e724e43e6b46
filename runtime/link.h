/* A link: frames over a stream socket, in both directions. Only link_linger blocks. A frame is
 * three 32-bit numbers in the machine's byte order (kind, tag, size) and then its payload.
 *
 * A frame travels as records: one for the header, and one for each LINK_RECORD_BYTES of the
 * payload. Once the link has a cipher, each record is encrypted and followed by its MAC. So a
 * frame's size is trusted only after it has been authenticated. */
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
    const char *bytes; /* may be unaligned; valid until the next link_take */
};

/* The key for one direction. */
struct link_key {
    unsigned char bytes[LINK_KEY_BYTES];
    uint64_t records; /* records encrypted or decrypted so far */
};

/* Both functions work in place on `size` bytes, which the MAC follows, and increment `records`. */
struct link_cipher {
    void (*encrypt)(struct link_key *key, unsigned char *record, size_t size);
    bool (*decrypt)(struct link_key *key, unsigned char *record, size_t size);
};

/* Closed when zeroed. The buffers keep their capacity, so steady traffic allocates nothing. */
struct link {
    bool is_open;
    bool has_closed; /* the peer has closed its end */
    int fd;
    /* NULL for plain text. Set it only between two frames. */
    const struct link_cipher *cipher;
    struct link_key send_key;
    struct link_key receive_key;

    uint64_t received_bytes; /* with a cipher, counts only authenticated bytes */
    unsigned char header_record[sizeof(struct frame_header) + LINK_MAC_BYTES];
    bool has_header;
    struct frame_header header; /* the header of the frame that is arriving */
    size_t payload_bytes;       /* received in that frame's complete records */
    size_t record_bytes;        /* received of the record that is arriving */
    struct buffer payload;
    struct buffer unsent;
    size_t sent; /* bytes at the front of `unsent` that have been sent */
};

enum link_status {
    LINK_NO_FRAME,
    LINK_FRAME,
    LINK_BROKEN, /* only link_close may follow */
};

/* The link takes ownership of `fd`. */
void link_open(struct link *link, int fd, const troupe_allocator *allocator);
/* Sends the unsent bytes, and discards input until the peer closes or the deadline passes. Without
 * this, bytes that arrive after a close make TCP discard those that it has yet to send. */
void link_linger(struct link *link, uint64_t deadline_ns);
/* First sends what it can without blocking. Accepts a closed link. */
void link_close(struct link *link);

/* Queues a frame. Any failure, including a lack of memory, is reported by link_take. */
void link_post_parts(struct link *link, uint32_t kind, uint32_t tag, const struct iovec *parts,
                     size_t count);
void link_post(struct link *link, uint32_t kind, uint32_t tag, const void *bytes, size_t size);
void link_flush(struct link *link);

/* A frame of more than `max_bytes` breaks the link before any memory is allocated for it. */
enum link_status link_take(struct link *link, size_t max_bytes, struct frame *frame,
                           struct error *error);

/* The descriptor and events to poll. For a closed link the descriptor is -1, which poll ignores. */
struct pollfd link_pollfd(const struct link *link);
/* Polls the descriptors until one is ready or clock_now_ns reaches the deadline. */
void descriptors_wait(struct pollfd *descriptors, size_t count, uint64_t deadline_ns);
