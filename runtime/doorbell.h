/* A doorbell lets any thread wake others that may be parked. It carries no data. To miss no
 * wake-up, read the count, look for work, and then wait for the count to change. */
#pragma once

#include <ck_ec.h>

struct doorbell {
    struct ck_ec32 count; /* ready when zeroed */
    const int *event_fd;  /* if set, each ring writes to it, for a thread that parks in poll */
};

static inline uint32_t doorbell_count(const struct doorbell *doorbell)
{
    return ck_ec32_value(&doorbell->count);
}

/* One atomic add, plus a system call only if a thread is parked. */
void doorbell_ring(struct doorbell *doorbell);

/* Spins briefly, then parks until the count is no longer `seen` or the deadline passes. */
void doorbell_wait(struct doorbell *doorbell, uint32_t seen, uint64_t deadline_ns);
