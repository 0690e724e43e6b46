/* Blocks are estimated from lengths alone. Sharing only lowers the true count. */
#include "actors/scheduler/policy/backfill.h"

#include "actors/scheduler/policy/victims.h"
#include "runtime/integer.h"

enum {
    LONG_ONE_IN = 8, /* a sequence is long if it needs over this part of the pool */
};

static uint32_t blocks_of(const struct run_queue *run_queue, const struct sequence *sequence)
{
    uint32_t size = run_queue->request_table->limits->step.block_size;
    return divide_up(MIN(sequence_planned_length(sequence) + size, sequence->request_state->limit),
                     size);
}

bool backfill_is_long(const struct run_queue *run_queue, const struct sequence *sequence)
{
    return blocks_of(run_queue, sequence) >
           run_queue->request_table->limits->kv_blocks / LONG_ONE_IN;
}

/* A large flow gets only one such sequence. More would fill the blocks, only to be preempted. */
bool backfill_may_overcommit(const struct sequence *sequence)
{
    return !sequence->is_long && share_load(sequence->request_state->flow) <= 1;
}

static uint64_t blocks_running(const struct run_queue *run_queue, bool counts_passers)
{
    uint64_t blocks = 0;
    for (uint32_t i = 0; i < run_queue->running_count; i++) {
        if (counts_passers || !run_queue->running[i]->is_backfilled)
            blocks += blocks_of(run_queue, run_queue->running[i]);
    }
    return blocks;
}

static bool fits_beside(const struct run_queue *run_queue, const struct sequence *sequence,
                        uint64_t blocks)
{
    return blocks == 0 ||
           blocks + blocks_of(run_queue, sequence) <= run_queue->request_table->limits->kv_blocks;
}

static struct sequence *junior_passer(const struct run_queue *run_queue)
{
    for (uint32_t i = run_queue->running_count; i-- > 0;) {
        if (run_queue->running[i]->is_backfilled)
            return run_queue->running[i];
    }
    return NULL;
}

bool backfill_passes_freely(const struct run_queue *run_queue, const struct sequence *sequence)
{
    return !run_queue->blocked ||
           (sequence->request_state->flow != run_queue->blocked->request_state->flow &&
            !backfill_is_long(run_queue, sequence));
}

static bool may_pass(const struct run_queue *run_queue, const struct sequence *first,
                     uint64_t blocks)
{
    if (first->request_state->flow == run_queue->blocked->request_state->flow)
        return false;
    return !backfill_is_long(run_queue, first) || fits_beside(run_queue, first, blocks) ||
           victim_for_admission(run_queue);
}

struct sequence *backfill_choose_victim(struct run_queue *run_queue)
{
    bool went_first = run_queue->blocked_goes_first;
    run_queue->blocked_goes_first = false;
    if (!run_queue->blocked)
        return victim_for_admission(run_queue);
    if (fits_beside(run_queue, run_queue->blocked, blocks_running(run_queue, false))) {
        run_queue->blocked_goes_first = true;
        return junior_passer(run_queue);
    }
    uint64_t blocks = blocks_running(run_queue, true);
    struct sequence *first;
    while ((first = run_queue_first_waiting(run_queue)) && !may_pass(run_queue, first, blocks))
        run_queue_skip(run_queue, first);
    /* It may fit all the same, by sharing blocks, so it has every other block batch. */
    run_queue->blocked_goes_first = !first || !went_first;
    return run_queue->blocked_goes_first ? NULL : victim_for_admission(run_queue);
}

bool backfill_note_refusal(struct run_queue *run_queue, struct sequence *sequence)
{
    if (!run_queue->blocked && backfill_is_long(run_queue, sequence))
        run_queue_skip(run_queue, sequence);
    else if (sequence != run_queue->blocked ||
             fits_beside(run_queue, sequence, blocks_running(run_queue, false)))
        return false;
    return run_queue->waiting.first != NULL;
}
