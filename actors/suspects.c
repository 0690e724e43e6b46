/* Counts losses against sequences. */
#include "actors/suspects.h"

#include "runtime/integer.h"

enum {
    SUSPECT_LOSSES = 2,
    CULPRIT_LOSSES = 4,
};

static bool is_searching(const struct roster *roster)
{
    return roster->losses_since_landing < GROUP_MAX_LOSSES;
}

const struct sequence *suspect_first(const struct roster *roster)
{
    for (uint32_t i = 0; is_searching(roster) && i < roster->running_count; i++) {
        if (roster->running[i]->losses >= SUSPECT_LOSSES)
            return roster->running[i];
    }
    return NULL;
}

void suspects_clear(struct roster *roster, const struct plan *plan)
{
    roster->losses_since_landing = 0;
    for (uint32_t i = 0; i < plan->span_count; i++) {
        const struct plan_span *span = &plan->spans[i];
        struct sequence *sequence = roster->in_slot[span->slot];
        if (span->position + span->token_count >= sequence->lost_at)
            sequence->losses = 0;
    }
}

static void culprit_fail(const struct sequence *sequence, const struct error *cause)
{
    struct error *error = &sequence->job->request->error;
    error_format(error, TROUPE_DEVICE, NULL,
                 "a rank was lost %u times in a row while it ran this request: %s",
                 sequence->losses, cause->message);
    job_fail(sequence->job, error);
}

bool suspects_blame(struct roster *roster, const struct error *cause)
{
    const struct limits *limits = roster->docket->limits;
    uint32_t fatal_losses = is_searching(roster) ? CULPRIT_LOSSES : SUSPECT_LOSSES;
    bool has_any = false;
    bool has_suspect = false;
    for (uint32_t slot = 0; slot < limits->step.max_batch; slot++) {
        struct sequence *sequence = roster->in_slot[slot];
        if (!sequence || sequence->steps_in_flight == 0)
            continue;
        has_any = true;
        has_suspect |= sequence->losses >= SUSPECT_LOSSES;
        sequence->lost_at = MAX(sequence->lost_at, sequence->planned);
        if (++sequence->losses >= fatal_losses && sequence->state == SEQUENCE_RUNNING)
            culprit_fail(sequence, cause);
    }
    roster->losses_since_landing += has_any;
    /* Requests leave a lost replica for the others, so their first losses say more of the replica.
     * To give up a lone group would let any request end the engine. */
    return limits->replicas == 1 ? has_any : has_suspect;
}
