/* Blocks are estimated from lengths alone. Sharing only lowers the true count. */
#include "actors/scheduler/policy/backfill.h"

#include "actors/scheduler/policy/victims.h"
#include "runtime/integer.h"

enum {
    LONG_ONE_IN = 8, /* a sequence is long if it needs over this part of the pool */
};

static uint32_t blocks_of(const struct roster *roster, const struct sequence *sequence)
{
    uint32_t size = roster->docket->limits->step.block_size;
    return divide_up(MIN(sequence_length_to_be(sequence) + size, sequence->job->limit), size);
}

bool backfill_is_long(const struct roster *roster, const struct sequence *sequence)
{
    return blocks_of(roster, sequence) > roster->docket->limits->kv_blocks / LONG_ONE_IN;
}

/* A large flow gets only one such sequence. More would fill the blocks, only to be preempted. */
bool backfill_may_overcommit(const struct sequence *sequence)
{
    return !sequence->is_long && share_load(sequence->job->flow) <= 1;
}

static uint64_t blocks_running(const struct roster *roster, bool counts_passers)
{
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < roster->running_count; i++) {
        if (counts_passers || !roster->running[i]->has_passed)
            blocks += blocks_of(roster, roster->running[i]);
    }
    return blocks;
}

static bool fits_beside(const struct roster *roster, const struct sequence *sequence,
                        uint64_t blocks)
{
    return blocks == 0 || blocks + blocks_of(roster, sequence) <= roster->docket->limits->kv_blocks;
}

static struct sequence *junior_passer(const struct roster *roster)
{
    for (uint32_t i = roster->running_count; i-- > 0;) {
        if (roster->running[i]->has_passed)
            return roster->running[i];
    }
    return NULL;
}

bool backfill_passes_freely(const struct roster *roster, const struct sequence *sequence)
{
    return !roster->blocked || (sequence->job->flow != roster->blocked->job->flow &&
                                !backfill_is_long(roster, sequence));
}

static bool may_pass(const struct roster *roster, const struct sequence *first, uint64_t blocks)
{
    if (first->job->flow == roster->blocked->job->flow)
        return false;
    return !backfill_is_long(roster, first) || fits_beside(roster, first, blocks) ||
           victim_for_admission(roster);
}

struct sequence *backfill_choose_victim(struct roster *roster)
{
    bool went_first = roster->blocked_goes_first;
    roster->blocked_goes_first = false;
    if (!roster->blocked)
        return victim_for_admission(roster);
    if (fits_beside(roster, roster->blocked, blocks_running(roster, false))) {
        roster->blocked_goes_first = true;
        return junior_passer(roster);
    }
    uint64_t blocks = blocks_running(roster, true);
    struct sequence *first;
    while ((first = roster_first_waiting(roster)) && !may_pass(roster, first, blocks))
        roster_set_aside(roster, first);
    /* It may fit all the same, by sharing blocks, so it has every other reservation. */
    roster->blocked_goes_first = !first || !went_first;
    return roster->blocked_goes_first ? NULL : victim_for_admission(roster);
}

bool backfill_note_refusal(struct roster *roster, struct sequence *sequence)
{
    if (!roster->blocked && backfill_is_long(roster, sequence))
        roster_set_aside(roster, sequence);
    else if (sequence != roster->blocked ||
             fits_beside(roster, sequence, blocks_running(roster, false)))
        return false;
    return roster->waiting.first != NULL;
}
