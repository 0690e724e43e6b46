/* A sequence may have ended while the step ran, and its result is then skipped. Drafts were planned
 * as if they were right, so each rejected draft is taken back. Its KV is never committed, and the
 * next step overwrites it. A draw that lacked its mask is taken back in the same way. */
#include "actors/scheduler/step_results.h"

#include "actors/scheduler/mask_client.h"
#include "actors/scheduler/policy/crash_isolation.h"
#include "runtime/integer.h"

static enum result_kind token_append(struct run_queue *queue, struct sequence *sequence,
                                     int32_t token)
{
    struct request_state *parent = sequence->parent;
    /* The logits were finite, so the KV behind them is valid, and other sequences may share it. */
    sequence->committed = sequence->length;
    sequence->history[sequence->length++] = token;
    parent->first_token_ns = MIN(parent->first_token_ns, queue->table->now_ns);
    if (sequence->choice == 0 && sequence->committed == parent->prompt_count)
        run_queue_add_later_choices(queue, parent);

    bool is_end = request_ends_at(parent->request, token);
    if (!is_end && sequence->length < parent->max_length)
        return RESULT_TOKEN;
    run_queue_end(sequence);
    return is_end ? RESULT_END_TOKEN : RESULT_LAST_TOKEN;
}

static struct result_info result_apply(struct run_queue *queue, const struct plan_sample *sample,
                                       int32_t token)
{
    struct sequence *sequence = queue->in_slot[sample->slot];
    bool is_draw = sample->given_token == PLAN_TOKEN_DRAWN;
    sequence->draws_in_flight -= is_draw;
    if (is_draw && sequence->parent->has_grammar && sequence->status == SEQUENCE_RUNNING &&
        !mask_client_check_draw(sequence, sample, token))
        token = PLAN_TOKEN_REJECTED;
    sequence->planned -= token == PLAN_TOKEN_REJECTED;
    if (sequence->status != SEQUENCE_RUNNING || token == PLAN_TOKEN_REJECTED)
        return (struct result_info){.kind = RESULT_SKIP};

    struct result_info info = {sequence->parent->request->id, sequence->choice,
                               RESULT_PROMPT_LOGPROB};
    if (token == PLAN_TOKEN_NOT_FINITE) {
        /* The detokenizer decides whether the request fails, because a stop string may have ended
         * this choice a token or two ago. */
        info.kind = RESULT_NOT_FINITE;
        run_queue_end(sequence);
    } else if (is_draw) {
        info.kind = token_append(queue, sequence, token);
    }
    return info;
}

static void spans_retire(struct run_queue *queue, const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->span_count; i++)
        queue->in_slot[plan->spans[i].slot]->steps_in_flight--;
}

void step_results_apply(struct run_queue *queue, struct step *step, struct stats *stats)
{
    const struct plan *plan = &step->plan;
    uint32_t accepted = 0;
    for (uint32_t i = 0; i < plan->sample_count; i++) {
        step->result_infos[i] = result_apply(queue, &plan->samples[i], step->results[i].token);
        accepted += plan->samples[i].draft_number > 0 && step->result_infos[i].kind != RESULT_SKIP;
    }
    stat_add(&stats->draft_tokens_accepted, accepted);
    isolation_count_step(queue, plan);
    spans_retire(queue, plan);
}

void step_results_drop(struct run_queue *queue, const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->sample_count; i++) {
        struct sequence *sequence = queue->in_slot[plan->samples[i].slot];
        if (plan->samples[i].given_token == PLAN_TOKEN_DRAWN)
            sequence->draws_in_flight--;
        else
            sequence->parent->prompt_logprobs_planned--;
        sequence->planned -= plan->samples[i].draft_number > 0;
    }
    spans_retire(queue, plan);
}
