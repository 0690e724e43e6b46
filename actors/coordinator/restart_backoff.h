/* When a group that keeps being lost is given up, and when such a replica may try again. */
#pragma once

#include "actors/messages/group.h"

/* Times are by the clock. Ready when zeroed. */
struct loss_record {
    uint32_t in_a_row;
    uint64_t ready_ns;   /* when the group last became ready */
    uint64_t working_ns; /* until when it is known to have worked since */
    uint64_t retry_ns;   /* until when it may not become ready again */
};

static inline void losses_note_ready(struct loss_record *record, uint64_t now_ns)
{
    record->ready_ns = record->working_ns = now_ns;
}

/* For a step that has finished, or for a loss with no step in flight. The wait for a step that
 * never finishes is not time in which the group worked. */
static inline void losses_note_working(struct loss_record *record, uint64_t now_ns)
{
    record->working_ns = now_ns;
}

/* For a loss that is put down to requests. */
static inline void losses_forgive(struct loss_record *record)
{
    record->in_a_row = 0;
    record->retry_ns = 0;
}

/* Counts a loss, and returns whether it is one too many. The count starts again once the group has
 * worked for a recovery window. */
bool losses_count(struct loss_record *record, const struct timeouts *timeouts, uint64_t now_ns);
