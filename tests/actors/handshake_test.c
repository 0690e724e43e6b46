/* Two sides agree on keys, and then no change to the bytes between them gets a frame through. */
#include <criterion/criterion.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/remote/wire/handshake.h"
#include "kernels/draw.h"
#include "runtime/allocator.h"
#include "runtime/integer.h"

#define SECRET "sixteen-byte-key"

enum {
    HEADER_BYTES = sizeof(struct frame_header) + LINK_MAC_BYTES,
    HELLO_BYTES = HEADER_BYTES + 5 + LINK_MAC_BYTES,
    NO_DAMAGE = -1,
};

static struct link leader;
static struct link worker;
static struct frame frame;
static struct error error;

static void links_close(void)
{
    link_close(&leader);
    link_close(&worker);
}

TestSuite(handshake, .fini = links_close, .timeout = 120);

/* Flips a bit in byte `*damage` of all that is passed. */
static bool frame_forward(struct link *from, struct link *to, long *damage)
{
    if (*damage >= 0 && *damage < (long)from->unsent.size)
        from->unsent.bytes[*damage] ^= 1;
    *damage -= (long)from->unsent.size;
    link_flush(from);
    return link_take(to, FRAME_SMALL_BYTES, &frame, &error) == LINK_FRAME;
}

static bool links_join(const char *leader_secret, const char *worker_secret, long damage)
{
    links_close();
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    link_open(&leader, ends[0], &allocator_system);
    link_open(&worker, ends[1], &allocator_system);
    struct cluster_key keys[] = {cluster_key_make(leader_secret), cluster_key_make(worker_secret)};
    struct handshake sides[2];
    struct join join = {.global_rank = 1};
    return handshake_greet(&sides[0], &leader, &error) &&
           frame_forward(&leader, &worker, &damage) &&
           handshake_join(&sides[1], &keys[1], &worker, &frame, join, &error) &&
           frame_forward(&worker, &leader, &damage) &&
           handshake_accept(&sides[0], &keys[0], &leader, &frame, &join, &error) &&
           frame_forward(&leader, &worker, &damage) &&
           handshake_finish(&sides[1], &keys[1], &worker, &frame, &error);
}

struct hello {
    char bytes[HELLO_BYTES];
};

/* Gives a frame as it would be sent, and does not send it. */
static struct hello hello_make(struct link *link)
{
    struct hello hello;
    link_post(link, FRAME_LOG, 0, "hello", 5);
    cr_assert_eq(link->unsent.size, sizeof hello);
    memcpy(hello.bytes, link->unsent.bytes, sizeof hello);
    buffer_truncate(&link->unsent, 0);
    return hello;
}

static enum link_status leader_gets(struct hello hello)
{
    cr_assert_eq(write(worker.fd, hello.bytes, sizeof hello), sizeof hello);
    return link_take(&leader, SIZE_MAX, &frame, &error);
}

Test(handshake, only_equal_cluster_keys_agree)
{
    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE) && links_join(NULL, NULL, NO_DAMAGE));
    cr_assert_not(links_join(SECRET, SECRET "!", NO_DAMAGE));
    cr_assert_not(links_join(SECRET, NULL, NO_DAMAGE));
    cr_assert_not(links_join(NULL, SECRET, NO_DAMAGE));
}

Test(handshake, every_byte_of_its_three_frames_is_bound_in)
{
    const long sizes[] = {sizeof(struct greeting), sizeof(struct join), FRAME_KEY_BYTES};
    long start = 0;
    for (size_t i = 0; i < COUNT_OF(sizes); start += sizes[i++]) {
        start += sizeof(struct frame_header);
        for (long at = start; at < start + sizes[i]; at++)
            cr_assert_not(links_join(SECRET, SECRET, at), "byte %ld", at);
    }
}

Test(handshake, frames_of_any_size_and_cut_come_through_encrypted)
{
    static char bytes[3 * LINK_RECORD_BYTES];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)draw_bits(0, i);
    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE));
    for (uint64_t seed = 0; seed < 36; seed++) {
        size_t size = seed % 4 * LINK_RECORD_BYTES + seed / 4 % 3;
        size = MIN(size - (size > 0), sizeof bytes);
        size_t cut = draw_bits(seed, 0) % (size + 1);
        struct iovec parts[] = {{bytes, cut}, {NULL, 0}, {bytes + cut, size - cut}};
        struct link *from = seed % 3 ? &leader : &worker;
        struct link *to = seed % 3 ? &worker : &leader;
        link_post_parts(from, FRAME_ALL_REDUCE, seed, parts, COUNT_OF(parts));
        cr_assert(size < 16 || !memmem(from->unsent.bytes, from->unsent.size, bytes, 16));
        for (size_t sent = 0, piece; sent < from->unsent.size; sent += piece) {
            piece =
                MIN(1 + draw_bits(seed, sent) % (sent < 64 ? 9 : 9000), from->unsent.size - sent);
            cr_assert_eq(write(from->fd, from->unsent.bytes + sent, piece), (ssize_t)piece);
            cr_assert_eq(link_take(to, size, &frame, &error),
                         sent + piece < from->unsent.size ? LINK_NO_FRAME : LINK_FRAME);
        }
        buffer_truncate(&from->unsent, 0);
        cr_assert(frame.header.tag == seed && frame.header.size == size);
        cr_assert_eq(memcmp(frame.bytes, bytes, size), 0);
    }
}

Test(handshake, any_flipped_bit_breaks_the_link_at_once_and_gets_no_memory)
{
    for (size_t bit = 0; bit < 8 * sizeof(struct hello); bit++) {
        cr_assert(links_join(NULL, NULL, NO_DAMAGE));
        size_t capacity = leader.payload.capacity;
        struct hello hello = hello_make(&worker);
        hello.bytes[bit / 8] = (char)(hello.bytes[bit / 8] ^ 1 << bit % 8);
        cr_assert_eq(leader_gets(hello), LINK_BROKEN, "bit %zu", bit);
        cr_assert_eq(leader.payload.capacity, capacity);
    }
}

Test(handshake, a_frame_is_good_only_in_its_own_place)
{
    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE));
    struct hello first = hello_make(&worker);
    cr_assert_eq(leader_gets(first), LINK_FRAME);
    cr_assert_eq(leader_gets(first), LINK_BROKEN, "replayed");

    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE));
    cr_assert_eq(leader_gets(first), LINK_BROKEN, "from an earlier connection");

    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE));
    hello_make(&worker);
    cr_assert_eq(leader_gets(hello_make(&worker)), LINK_BROKEN, "early, or after a dropped one");

    cr_assert(links_join(SECRET, SECRET, NO_DAMAGE));
    cr_assert_eq(leader_gets(hello_make(&leader)), LINK_BROKEN, "reflected");
}

Test(handshake, heartbeats_that_fall_into_a_frame_that_lost_bytes_are_silence)
{
    static const char bytes[4096];
    cr_assert(links_join(NULL, NULL, NO_DAMAGE));
    link_post(&worker, FRAME_PARTIAL_SUM, 0, bytes, sizeof bytes);
    buffer_truncate(&worker.unsent, HEADER_BYTES + 100);
    link_flush(&worker);
    cr_assert_eq(link_take(&leader, sizeof bytes, &frame, &error), LINK_NO_FRAME);
    uint64_t received_bytes = leader.received_bytes;
    cr_assert_eq(leader_gets(hello_make(&worker)), LINK_NO_FRAME);
    cr_assert_eq(leader.received_bytes, received_bytes);
}
