/* Counts losses against sequences. */
#include "actors/scheduler/policy/crash_isolation.h"

#include "runtime/integer.h"

enum {
    SUSPECT_LOSSES = 2,
    CULPRIT_LOSSES = 4,
};

static bool is_searching(const struct run_queue *run_queue)
{
    return run_queue->losses_since_landing < GROUP_MAX_LOSSES;
}

static bool is_suspect(const struct sequence *sequence)
{
    return sequence->losses >= SUSPECT_LOSSES;
}

static uint64_t tenant_of(const struct sequence *sequence)
{
    return sequence->request_state->tenant;
}

/* Tenants take turns, and then the shortest goes first, as the likeliest to be cleared. */
static bool is_tried_before(const struct run_queue *run_queue, const struct sequence *sequence,
                            const struct sequence *other)
{
    bool had_turn = tenant_of(sequence) == run_queue->blamed_tenant;
    bool other_had_turn = tenant_of(other) == run_queue->blamed_tenant;
    return had_turn == other_had_turn ? sequence->lost_at < other->lost_at : other_had_turn;
}

struct isolation suspects_isolate(const struct run_queue *run_queue)
{
    const struct sequence *first = NULL;
    bool has_others = false;
    for (uint32_t i = 0; i < run_queue->running_count; i++) {
        const struct sequence *sequence = run_queue->running[i];
        has_others |= !is_suspect(sequence);
        if (is_suspect(sequence) && (!first || is_tried_before(run_queue, sequence, first)))
            first = sequence;
    }
    if (!first || (has_others && run_queue->losses_since_landing % 2 == 1))
        return (struct isolation){.runs_suspects = false};
    return (struct isolation){.runs_suspects = true, is_searching(run_queue) ? first : NULL};
}

bool isolation_allows(struct isolation isolation, const struct sequence *sequence,
                      bool is_device_idle)
{
    if (!isolation.runs_suspects)
        return !is_suspect(sequence);
    return is_device_idle && (isolation.alone ? sequence == isolation.alone : is_suspect(sequence));
}

void suspects_clear(struct run_queue *run_queue, const struct plan *plan)
{
    run_queue->losses_since_landing = 0;
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        struct sequence *sequence = run_queue->in_slot[span->slot];
        if (span->position + span->token_count >= sequence->lost_at)
            sequence->losses = 0;
    }
}

static void culprit_fail(const struct sequence *sequence, const struct error *cause)
{
    struct error *error = &sequence->request_state->request->error;
    error_format(error, TROUPE_DEVICE, NULL,
                 "a rank was lost %u times in a row while it ran this request: %s",
                 sequence->losses, cause->message);
    request_state_fail(sequence->request_state, error);
}

enum blame suspects_blame(struct run_queue *run_queue, const struct error *cause)
{
    uint32_t fatal_losses = is_searching(run_queue) ? CULPRIT_LOSSES : SUSPECT_LOSSES;
    enum blame blame = BLAME_GROUP;
    for (uint32_t slot = 0; slot < run_queue->request_table->limits->step.max_batch; slot++) {
        struct sequence *sequence = run_queue->in_slot[slot];
        if (!sequence || sequence->steps_in_flight == 0)
            continue;
        blame = MAX(blame, is_suspect(sequence) ? BLAME_SUSPECT : BLAME_EITHER);
        if (is_suspect(sequence))
            run_queue->blamed_tenant = tenant_of(sequence);
        sequence->lost_at = MAX(sequence->lost_at, sequence->planned);
        if (++sequence->losses >= fatal_losses && sequence->state == SEQUENCE_RUNNING)
            culprit_fail(sequence, cause);
    }
    run_queue->losses_since_landing += blame != BLAME_GROUP;
    return blame;
}
