/* Counts an inbox's entries with an eventfd in semaphore mode. A reader that decrements the count
 * is sure to find an entry in the ring, however many readers there are. */
#include "runtime/inbox.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/clock.h"
#include "runtime/link.h"

/* More than readers will ever take, so the descriptor stays readable. */
#define SEALED_COUNT (UINT64_C(1) << 62)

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

void inbox_post(struct inbox *inbox, void *value)
{
    int fd = inbox->fd;
    pointer_ring_put_shared(&inbox->ring, (struct pointer){value});
    eventfd_write(fd, 1);
}

void inbox_seal(struct inbox *inbox)
{
    /* The write fails only if the count is already too large to be read down. */
    eventfd_write(inbox->fd, SEALED_COUNT);
}

troupe_status inbox_take(struct inbox *inbox, int64_t timeout_ms, struct pointer *entry)
{
    uint64_t deadline_ns = clock_deadline_ns(timeout_ms);
    while (eventfd_read(inbox->fd, &(eventfd_t){0}) < 0) {
        if (clock_now_ns() >= deadline_ns)
            return TROUPE_TIMEOUT;
        descriptors_wait(&(struct pollfd){inbox->fd, .events = POLLIN}, 1, deadline_ns);
    }
    return pointer_ring_take_shared(&inbox->ring, entry) ? TROUPE_OK : TROUPE_STOPPED;
}
