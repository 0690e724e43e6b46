/* A draft is added if it raises the step's expected tokens per unit of time. So a draft needs
 * better odds in a larger batch, and on a device where each row costs more. */
#include "actors/scheduler/policy/drafts.h"

#include "runtime/integer.h"

/* The fraction of a step's time that is lost by not planning the next step while it runs. */
#define WAIT_COST 0.125F

/* The expected tokens and time of a step, with the drafts chosen so far. */
struct forecast {
    float tokens;
    float rows; /* its time, counted in rows */
};

static float forecast_rate(struct forecast forecast)
{
    return forecast.tokens / forecast.rows;
}

static uint32_t drafts_allowed(const struct sequence *sequence, uint32_t limit)
{
    const struct request_state *parent = sequence->parent;
    uint32_t position =
        sequence_length_with_in_flight(sequence); /* of the token that it draws next */
    if (!sequence->drafter || sequence_needs_masks(sequence) || sequence->planned + 1 != position ||
        position == parent->max_length)
        return 0;
    /* A span's draws share their biases, which change at min_tokens. */
    uint32_t output_count = position - parent->prompt_count;
    uint32_t min_tokens = parent->request->params.min_tokens;
    if (output_count < min_tokens)
        limit = MIN(limit, min_tokens - output_count - 1);
    return MIN(limit, parent->max_length - position - 1);
}

static uint32_t drafts_worthwhile(const struct sequence *sequence, uint32_t limit,
                                  struct forecast *forecast)
{
    ngram_drafter_advance(sequence->drafter, sequence->length);
    float odds = sequence->draws_in_flight ? ngram_drafter_odds(sequence->drafter, 0) : 1;
    for (uint32_t count = 0; count < limit; count++) {
        odds *= ngram_drafter_odds(sequence->drafter, sequence->draws_in_flight + count);
        if (odds <= forecast_rate(*forecast))
            return count;
        forecast->tokens += odds;
        forecast->rows++;
    }
    return limit;
}

void drafts_choose(const struct run_queue *queue)
{
    const struct limits *limits = queue->limits;
    uint32_t count = queue->running_count;
    if (limits->max_drafts == 0 || count == 0)
        return;
    struct forecast plain = {(float)count, (float)(count + limits->step_cost_rows)};
    struct forecast forecast = plain;
    uint32_t room = MIN(limits->device.step_tokens, limits->device.max_samples) - count;
    for (uint32_t i = 0; i < count; i++) {
        struct sequence *sequence = queue->running[i];
        uint32_t limit = drafts_allowed(sequence, MIN(limits->max_drafts, room));
        sequence->draft_count = limit ? drafts_worthwhile(sequence, limit, &forecast) : 0;
        room -= sequence->draft_count;
    }
    if (forecast_rate(forecast) > forecast_rate(plain) * (1 + WAIT_COST))
        return;
    for (uint32_t i = 0; i < count; i++)
        queue->running[i]->draft_count = 0;
}
