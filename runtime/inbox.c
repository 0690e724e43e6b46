/* The descriptor is an eventfd used as a semaphore: a reader that takes one from it has a letter
 * waiting in the ring, however many readers there are. */
#include "runtime/inbox.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/clock.h"

#define MORE_THAN_WILL_EVER_BE_READ (UINT64_C(1) << 62)

bool inbox_open(struct inbox *inbox, struct arena *arena, uint32_t capacity, struct error *error)
{
    if (!pointer_ring_init(&inbox->ring, arena, capacity))
        return error_no_memory(error);
    inbox->fd = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC);
    return inbox->fd >= 0 || error_errno(error, errno, "cannot open a queue");
}

void inbox_close(struct inbox *inbox)
{
    close(inbox->fd);
}

static void count_raise(int fd, uint64_t amount)
{
    /* It fails only when the count is already beyond reading down, which is as good. */
    ssize_t written = write(fd, &amount, sizeof amount);
    (void)written;
}

void inbox_post(struct inbox *inbox, void *value)
{
    int fd = inbox->fd;
    pointer_ring_put_shared(&inbox->ring, (struct pointer){value});
    count_raise(fd, 1);
}

void inbox_seal(struct inbox *inbox)
{
    count_raise(inbox->fd, MORE_THAN_WILL_EVER_BE_READ);
}

troupe_status inbox_take(struct inbox *inbox, int64_t timeout_ms, struct pointer *entry)
{
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    uint64_t one;
    while (read(inbox->fd, &one, sizeof one) < 0) {
        uint64_t now_ns = clock_now_ns();
        if (now_ns >= deadline_ns)
            return TROUPE_TIMEOUT;
        struct pollfd readable = {inbox->fd, .events = POLLIN};
        struct timespec wait = clock_timespec(deadline_ns - now_ns);
        ppoll(&readable, 1, deadline_ns == CLOCK_NEVER ? NULL : &wait, NULL);
    }
    return pointer_ring_take_shared(&inbox->ring, entry) ? TROUPE_OK : TROUPE_STOPPED;
}
