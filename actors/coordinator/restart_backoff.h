/* Decides when a group has been lost too often, and how long it then waits to try again. */
#pragma once

#include "actors/messages/group.h"

/* Times are real, and so include any time for which the process was suspended. Ready when
 * zeroed. */
struct restart_backoff {
    uint32_t losses_in_a_row;
    uint64_t ready_ns;   /* when the group last became ready */
    uint64_t working_ns; /* the last time at which it is known to have worked */
    uint64_t retry_ns;   /* it may not become ready again before this */
};

static inline void backoff_note_ready(struct restart_backoff *backoff, uint64_t now_ns)
{
    backoff->ready_ns = backoff->working_ns = now_ns;
}

/* For a step that has finished, or a loss with no step in flight. Time spent waiting for a step
 * that never finishes does not count as working. */
static inline void backoff_note_working(struct restart_backoff *backoff, uint64_t now_ns)
{
    backoff->working_ns = now_ns;
}

/* For a loss that a request may have caused. */
static inline void backoff_reset(struct restart_backoff *backoff)
{
    backoff->losses_in_a_row = 0;
    backoff->retry_ns = 0;
}

/* Counts a loss, and returns whether it is one too many. The count starts again once the group has
 * worked for a recovery window. */
bool backoff_count_loss(struct restart_backoff *backoff, const struct timeouts *timeouts,
                        uint64_t now_ns);
