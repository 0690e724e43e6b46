/* Counts crashes against sequences, and picks the sequences that may run. */
#include "actors/scheduler/policy/crash_isolation.h"

#include "runtime/integer.h"

enum {
    CRASHES_TO_ISOLATE = 2,
    CRASHES_TO_FAIL = 4,
};

static bool runs_one_at_a_time(const struct run_queue *queue)
{
    return queue->crashes_since_last_step < GROUP_MAX_LOSSES;
}

static bool is_isolated(const struct sequence *sequence)
{
    return sequence->crashes >= CRASHES_TO_ISOLATE;
}

static uint64_t tenant_of(const struct sequence *sequence)
{
    return sequence->parent->tenant;
}

/* The tenant of the last isolated crash goes last. Among the rest the shortest sequence goes first,
 * since it is the least likely cause. */
static bool is_tried_before(const struct run_queue *queue, const struct sequence *sequence,
                            const struct sequence *other)
{
    bool ran_last = tenant_of(sequence) == queue->last_isolated_tenant;
    bool other_ran_last = tenant_of(other) == queue->last_isolated_tenant;
    return ran_last == other_ran_last ? sequence->crash_position < other->crash_position
                                      : other_ran_last;
}

struct isolation isolation_choose(const struct run_queue *queue)
{
    const struct sequence *first = NULL;
    bool has_others = false;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        const struct sequence *sequence = queue->running[i];
        has_others |= !is_isolated(sequence);
        if (is_isolated(sequence) && (!first || is_tried_before(queue, sequence, first)))
            first = sequence;
    }
    if (!first || (has_others && queue->crashes_since_last_step % 2 == 1))
        return (struct isolation){.runs_isolated = false};
    return (struct isolation){.runs_isolated = true, runs_one_at_a_time(queue) ? first : NULL};
}

bool isolation_allows(struct isolation isolation, const struct sequence *sequence,
                      bool is_device_idle)
{
    if (!isolation.runs_isolated)
        return !is_isolated(sequence);
    return is_device_idle &&
           (isolation.alone ? sequence == isolation.alone : is_isolated(sequence));
}

void isolation_count_step(struct run_queue *queue, const struct plan *plan)
{
    queue->crashes_since_last_step = 0;
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        struct sequence *sequence = queue->in_slot[span->slot];
        if (span->position + span->token_count >= sequence->crash_position)
            sequence->crashes = 0;
    }
}

static void request_fail(const struct sequence *sequence, const struct error *cause)
{
    struct error error;
    error_format(&error, TROUPE_DEVICE, NULL,
                 "a rank was lost %u times in a row while it ran this request: %s",
                 sequence->crashes, cause->message);
    run_queue_fail_with_copy(sequence->parent, &error);
}

enum loss_cause isolation_count_crash(struct run_queue *queue, const struct error *error)
{
    uint32_t fatal_crashes = runs_one_at_a_time(queue) ? CRASHES_TO_FAIL : CRASHES_TO_ISOLATE;
    enum loss_cause cause = LOSS_WHILE_IDLE;
    for (uint32_t slot = 0; slot < queue->limits->device.max_batch; slot++) {
        struct sequence *sequence = queue->in_slot[slot];
        if (!sequence || sequence->steps_in_flight == 0)
            continue;
        cause = MAX(cause, is_isolated(sequence) ? LOSS_BY_REQUEST : LOSS_BY_UNKNOWN);
        if (is_isolated(sequence))
            queue->last_isolated_tenant = tenant_of(sequence);
        sequence->crash_position = MAX(sequence->crash_position, sequence->planned);
        if (++sequence->crashes >= fatal_crashes && sequence->status == SEQUENCE_RUNNING)
            request_fail(sequence, error);
    }
    queue->crashes_since_last_step += cause != LOSS_WHILE_IDLE;
    return cause;
}
