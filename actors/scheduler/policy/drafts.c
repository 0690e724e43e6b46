/* A draft is made if it raises the tokens that a step should give for each unit of its time. So the
 * odds that it needs rise with the batch, and on a device whose rows are dear. */
#include "actors/scheduler/policy/drafts.h"

#include "runtime/integer.h"

/* The share of a step's time that is put down to planning the next one late. */
#define WAIT_COST 0.125F

/* A step, as far as it has been chosen. */
struct forecast {
    float tokens;
    float rows; /* its time, counted in rows */
};

static float forecast_rate(struct forecast forecast)
{
    return forecast.tokens / forecast.rows;
}

static uint32_t drafts_allowed(const struct sequence *sequence, uint32_t most)
{
    const struct request_state *request_state = sequence->request_state;
    uint32_t position = sequence_planned_length(sequence); /* of the token that it draws next */
    if (!sequence->drafter || sequence->planned + 1 != position || position == request_state->limit)
        return 0;
    /* A span's draws share their biases, which change at min_tokens. */
    uint32_t output_count = position - request_state->prompt_count;
    uint32_t min_tokens = request_state->request->params.min_tokens;
    if (output_count < min_tokens)
        most = MIN(most, min_tokens - output_count - 1);
    return MIN(most, request_state->limit - position - 1);
}

static uint32_t drafts_worthwhile(const struct sequence *sequence, uint32_t most,
                                  struct forecast *forecast)
{
    ngram_drafter_advance(sequence->drafter, sequence->length);
    float odds = sequence->draws_in_flight ? ngram_drafter_odds(sequence->drafter, 0) : 1;
    for (uint32_t count = 0; count < most; count++) {
        odds *= ngram_drafter_odds(sequence->drafter, sequence->draws_in_flight + count);
        if (odds <= forecast_rate(*forecast))
            return count;
        forecast->tokens += odds;
        forecast->rows++;
    }
    return most;
}

void drafts_choose(const struct run_queue *run_queue)
{
    const struct limits *limits = run_queue->request_table->limits;
    uint32_t count = run_queue->running_count;
    if (limits->max_drafts == 0 || count == 0)
        return;
    struct forecast plain = {(float)count, (float)(count + limits->step_cost_rows)};
    struct forecast forecast = plain;
    uint32_t room = MIN(limits->step.step_tokens, limits->step.max_samples) - count;
    for (uint32_t i = 0; i < count; i++) {
        struct sequence *sequence = run_queue->running[i];
        uint32_t most = drafts_allowed(sequence, MIN(limits->max_drafts, room));
        sequence->draft_count = most ? drafts_worthwhile(sequence, most, &forecast) : 0;
        room -= sequence->draft_count;
    }
    if (forecast_rate(forecast) > forecast_rate(plain) * (1 + WAIT_COST))
        return;
    for (uint32_t i = 0; i < count; i++)
        run_queue->running[i]->draft_count = 0;
}
