/* The coordinator's steps, and their timeout. */
#include "actors/coordinator/steps.h"

#include "actors/coordinator/forming.h"
#include "actors/coordinator/members.h"

static bool is_on_oldest_step(const struct coordinator *c, const struct member *member)
{
    return member->steps_done == c->steps_done;
}

void steps_send(struct coordinator *c, struct step *step)
{
    if (c->steps_sent++ == c->steps_done)
        c->step_due_ns = c->clock.now_ns + c->config->timeouts.step_ns;
    for (uint32_t tp_rank = 0; tp_rank < c->config->limits.ranks; tp_rank++)
        channel_send(&c->channels.to_ranks[tp_rank],
                     (struct message){MESSAGE_STEP, c->epoch, .step = {step}});
}

/* Each rank samples for itself and continues from its own token, so all must agree. */
static bool draws_agree(struct coordinator *c, const struct step *step)
{
    const struct limits *limits = &c->config->limits;
    for (uint32_t tp_rank = 1; tp_rank < limits->ranks; tp_rank++) {
        const struct plan_result *results =
            step->results + (size_t)tp_rank * limits->device.max_samples;
        for (uint32_t i = 0; i < step->plan.sample_count; i++) {
            if (results[i].token != step->results[i].token)
                return error_set(&c->cause, TROUPE_DEVICE,
                                 "ranks %u and %u drew different tokens from the same logits. Run "
                                 "every rank on the same system libraries",
                                 c->first_global_rank, c->first_global_rank + tp_rank);
        }
    }
    return true;
}

void steps_handle_done(struct coordinator *c, uint32_t tp_rank, struct step_done_payload done)
{
    c->members[tp_rank].steps_done++;
    if (members_where(c, is_on_oldest_step))
        return;
    if (!draws_agree(c, done.step)) {
        backoff_count_loss(&c->backoff, &c->config->timeouts, c->clock.real_ns);
        forming_give_up(c);
        return;
    }
    c->steps_done++;
    backoff_note_working(&c->backoff, c->clock.real_ns);
    c->step_due_ns =
        c->steps_done < c->steps_sent ? c->clock.now_ns + c->config->timeouts.step_ns : CLOCK_NEVER;
    channel_send(c->channels.to_scheduler, (struct message){MESSAGE_STEP_DONE, .step_done = done});
}

/* No rank is restarted yet. The new epoch frees a rank that only waits in an all-reduce. A rank
 * that is really stuck will miss the deadline of PHASE_OPEN, and is restarted then. */
void steps_enforce_timeout(struct coordinator *c)
{
    if (c->step_due_ns > c->clock.now_ns)
        return;
    uint64_t late = members_at_fault(c, members_where(c, is_on_oldest_step));
    struct error error;
    error_format(&error, TROUPE_DEVICE, NULL,
                 "%s did not finish a step within --step-timeout, %g s", members_name(c, late).text,
                 (double)c->config->timeouts.step_ns / NS_PER_S);
    forming_lose_group(c, &error);
}
