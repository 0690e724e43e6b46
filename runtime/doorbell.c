/* Implements the doorbell with ck_ec, an event count, which needs a clock and a futex. */
#include "runtime/doorbell.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/clock.h"

static int time_get(const struct ck_ec_ops *ops, struct timespec *now)
{
    (void)ops;
    return clock_gettime(CLOCK_MONOTONIC, now);
}

/* FUTEX_WAIT_BITSET takes an absolute monotonic deadline, which is what ck_ec supplies. */
static void futex_wait(const struct ck_ec_wait_state *state, const uint32_t *word,
                       uint32_t expected, const struct timespec *deadline)
{
    (void)state;
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, deadline, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

static void futex_wake(const struct ck_ec_ops *ops, const uint32_t *word)
{
    (void)ops;
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static const struct ck_ec_ops futex_ops = {
    .gettime = time_get,
    .wait32 = futex_wait,
    .wake32 = futex_wake,
    .busy_loop_iter = 200,
};

static const struct ck_ec_mode mode = {.ops = &futex_ops, .single_producer = false};

void doorbell_ring(struct doorbell *doorbell)
{
    ck_ec32_inc(&doorbell->count, &mode);
    if (doorbell->event_fd)
        eventfd_write(*doorbell->event_fd, 1);
}

/* For the first second of a wait, ck_ec sleeps to deadlines of its own, which may be later than the
 * caller's. They only guard against a race in its single-producer mode, so the caller's deadline
 * replaces them. */
static int deadline_override(const struct ck_ec_wait_state *state, struct timespec *deadline)
{
    *deadline = *(const struct timespec *)state->data;
    return 0;
}

void doorbell_wait(struct doorbell *doorbell, uint32_t seen, uint64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    ck_ec32_wait_pred(&doorbell->count, &mode, seen, deadline_override, &deadline, &deadline);
}
