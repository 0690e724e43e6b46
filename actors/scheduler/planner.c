/* A step is planned while the previous one runs, so a sequence's newest token may not be known yet.
 * The plan then refers to that token by slot. Drafts are planned as if they were all right. */
#include "actors/scheduler/planner.h"

#include <string.h>

#include "actors/scheduler/policy/crash_isolation.h"
#include "actors/scheduler/policy/step_budget.h"
#include "kernels/draw.h"
#include "runtime/integer.h"

bool planner_init(struct planner *planner, struct arena *arena, const struct actor_config *config,
                  struct run_queue *queue)
{
    *planner = (struct planner){.config = config, .queue = queue};
    planner->wanted = arena_new(arena, config->limits.device.max_batch, sizeof *planner->wanted);
    planner->given = arena_new(arena, config->limits.device.max_batch, sizeof *planner->given);
    return !arena->failed;
}

static bool needs_penalty_counts(const struct sequence *sequence)
{
    return !sequence->penalty_counts_uploaded && request_is_penalized(sequence->parent->request);
}

static uint32_t prompt_logprobs_wanted(const struct sequence *sequence)
{
    return sequence->parent->prompt_count - 1 - sequence->parent->prompt_logprobs_planned;
}

/* How many tokens a sequence could compute in this step, if it has `samples` for its prompt
 * logprobs. A sequence stops one token short of a draw that it cannot make yet. Its first draw with
 * penalties puts its history in the plan, which uses up that much of `history_room`. */
static uint32_t tokens_wanted(const struct sequence *sequence, uint32_t samples, uint32_t budget,
                              uint32_t *history_room)
{
    const struct request_state *parent = sequence->parent;
    if (sequence_length_with_in_flight(sequence) == parent->max_length)
        return 0;
    if (samples < prompt_logprobs_wanted(sequence))
        return parent->prompt_logprobs_planned + samples - sequence->planned;

    uint32_t rest = sequence_length_with_in_flight(sequence) - sequence->planned;
    if (sequence_needs_masks(sequence) && !sequence->mask)
        return rest ? rest - 1 : 0;
    if (rest > budget || !needs_penalty_counts(sequence))
        return rest;
    if (sequence->length > *history_room)
        return rest - 1;
    *history_room -= sequence->length;
    return rest;
}

/* What tokens_wanted returns, limited to the capacity of the sequence's block tables. */
static uint32_t tokens_possible(const struct sequence *sequence, uint32_t samples,
                                uint32_t step_tokens, uint32_t *history_room)
{
    uint32_t room = sequence->table_capacity - sequence->planned;
    uint32_t wanted = tokens_wanted(sequence, samples, MIN(room, step_tokens), history_room);
    /* If the tables can take a whole step, they are no limit. The full count is then returned,
     * because the budget favours the prompts that have the fewest tokens left. */
    return room < step_tokens ? MIN(wanted, room) : wanted;
}

static uint32_t given_total(const struct planner *planner)
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < planner->queue->running_count; i++)
        total += planner->given[i];
    return total;
}

/* Drafts get only the tokens that are left. */
static void drafts_fit(const struct planner *planner, uint32_t room)
{
    for (uint32_t i = 0; i < planner->queue->running_count; i++) {
        struct sequence *sequence = planner->queue->running[i];
        sequence->draft_count = MIN(sequence->draft_count, room);
        room -= sequence->draft_count;
    }
}

/* Decides how many tokens each running sequence gets. */
static void tokens_divide(struct planner *planner, bool is_device_idle)
{
    const struct device_limits *limits = &planner->config->limits.device;
    struct run_queue *queue = planner->queue;
    struct sequence **running = queue->running;
    uint32_t count = queue->running_count;
    struct isolation isolation = isolation_choose(queue);
    for (uint32_t i = 0; i < count; i++)
        planner->wanted[i] = isolation_allows(isolation, running[i], is_device_idle)
                                 ? prompt_logprobs_wanted(running[i])
                                 : 0;
    step_budget_divide_samples(queue, planner->wanted, limits->max_samples - count, planner->given);
    uint32_t samples_left = limits->max_samples - count - given_total(planner);

    uint32_t history_room = limits->max_context;
    for (uint32_t i = 0; i < count; i++) {
        if (isolation_allows(isolation, running[i], is_device_idle))
            planner->wanted[i] =
                tokens_possible(running[i], planner->given[i], limits->step_tokens, &history_room);
    }
    step_budget_divide_tokens(queue, planner->wanted, limits->step_tokens, planner->given);
    drafts_fit(planner, MIN(samples_left, limits->step_tokens - given_total(planner)));
}

static void penalties_add(struct plan *plan, struct plan_sample *sample, struct sequence *sequence)
{
    const troupe_request *params = &sequence->parent->request->params;
    sample->penalized = true;
    sample->repetition_penalty = params->repetition_penalty;
    sample->presence_penalty = params->presence_penalty;
    sample->frequency_penalty = params->frequency_penalty;
    if (sequence->penalty_counts_uploaded)
        return;
    /* This is the sequence's first draw in this slot, so no draw is in flight and its history is
     * complete. */
    sample->first_history = plan->history_count;
    sample->history_count = sequence->length;
    sample->history_prompt_count = sequence->parent->prompt_count;
    memcpy(plan->history + plan->history_count, sequence->history,
           sequence->length * sizeof *plan->history);
    plan->history_count += sequence->length;
    sequence->penalty_counts_uploaded = true;
}

static void mask_add(struct plan *plan, struct plan_sample *sample, struct sequence *sequence)
{
    uint32_t words = sequence->parent->table->limits->device.mask_words;
    sample->is_masked = true;
    sample->first_mask_word = plan->mask_word_count;
    memcpy(plan->masks + plan->mask_word_count, sequence->mask, words * sizeof *plan->masks);
    plan->mask_word_count += words;
    sequence->mask = NULL;
}

static void draw_add(struct plan *plan, struct sequence *sequence)
{
    const struct request *request = sequence->parent->request;
    const troupe_request *params = &request->params;
    uint32_t position = sequence_length_with_in_flight(sequence);
    bool is_below_min = position - sequence->parent->prompt_count < params->min_tokens;

    struct plan_sample *sample = &plan->samples[plan->sample_count++];
    *sample = (struct plan_sample){
        .draw_key = draw_key(params->seed, sequence->choice, position),
        .row = plan->token_count - 1,
        .slot = sequence->slot,
        .given_token = PLAN_TOKEN_DRAWN,
        .top_logprobs = params->top_logprobs,
        .temperature = params->temperature,
        .top_k = params->top_k,
        .top_p = params->top_p,
        .min_p = params->min_p,
        .first_bias = plan->bias_count,
        .bias_count =
            is_below_min ? request->list->early_bias_count : (uint32_t)params->logit_bias_count,
    };
    memcpy(plan->biases + plan->bias_count,
           is_below_min ? request->list->early_biases : params->logit_biases,
           sample->bias_count * sizeof *plan->biases);
    plan->bias_count += sample->bias_count;
    if (request_is_penalized(request))
        penalties_add(plan, sample, sequence);
    if (sequence->mask)
        mask_add(plan, sample, sequence);
    sequence->draws_in_flight++;
}

/* Each draft's row has a draw with the same settings as the row before. */
static void drafts_add(struct plan *plan, struct plan_span *span, struct sequence *sequence)
{
    uint64_t seed = sequence->parent->request->params.seed;
    sequence->drafts_in_flight = sequence->draft_count;
    /* The draws after the drafts need checking too, as soon as no earlier draw is in flight. */
    if (sequence->draft_count > 0 && sequence->draws_in_flight == 1)
        sequence->has_asked = false;
    for (uint32_t i = 0; i < sequence->draft_count; i++) {
        plan->tokens[plan->token_count] = sequence->drafts[i] =
            ngram_drafter_guess(sequence->drafter, sequence->draws_in_flight - 1);
        struct plan_sample *sample = &plan->samples[plan->sample_count++];
        *sample = sample[-1];
        sample->draw_key =
            draw_key(seed, sequence->choice, sequence_length_with_in_flight(sequence));
        sample->row = plan->token_count++;
        sample->history_count = 0;
        sample->draft_number++;
        span->token_count++;
        sequence->planned++;
        sequence->draws_in_flight++;
    }
}

static void prompt_logprobs_add(struct plan *plan, const struct plan_span *span,
                                struct sequence *sequence)
{
    struct request_state *parent = sequence->parent;
    for (; parent->prompt_logprobs_planned < MIN(sequence->planned, parent->prompt_count - 1);
         parent->prompt_logprobs_planned++) {
        plan->samples[plan->sample_count++] = (struct plan_sample){
            .row = span->first_token + parent->prompt_logprobs_planned - span->position,
            .slot = sequence->slot,
            .given_token = sequence->history[parent->prompt_logprobs_planned + 1],
            .top_logprobs = parent->request->params.top_logprobs,
            .top_p = 1,
        };
    }
}

static void span_add(struct plan *plan, struct sequence *sequence, uint32_t token_count)
{
    struct plan_span *span = &plan->spans[plan->span_count++];
    *span = (struct plan_span){
        .slot = sequence->slot,
        .position = sequence->planned,
        .first_token = plan->token_count,
        .token_count = token_count,
        .first_block = sequence->table_offset,
    };
    if (sequence->planned == sequence->length)
        plan->tokens[plan->token_count] = PLAN_TOKEN_FROM_SLOT;
    else
        memcpy(plan->tokens + plan->token_count, sequence->history + sequence->planned,
               token_count * sizeof *plan->tokens);
    plan->token_count += token_count;
    sequence->planned += token_count;
    sequence->steps_in_flight++;

    prompt_logprobs_add(plan, span, sequence);
    if (sequence->planned < sequence_length_with_in_flight(sequence))
        return;
    draw_add(plan, sequence);
    drafts_add(plan, span, sequence);
}

void planner_fill(struct planner *planner, struct plan *plan, bool is_device_idle)
{
    tokens_divide(planner, is_device_idle);
    plan->span_count = 0;
    plan->token_count = 0;
    plan->sample_count = 0;
    plan->bias_count = 0;
    plan->mask_word_count = 0;
    plan->history_count = 0;
    uint32_t recomputed = 0;
    uint32_t drafts = 0;
    for (uint32_t i = 0; i < planner->queue->running_count; i++) {
        struct sequence *sequence = planner->queue->running[i];
        if (planner->given[i] == 0)
            continue;
        if (sequence->planned < sequence->recompute_until)
            recomputed += MIN(planner->given[i], sequence->recompute_until - sequence->planned);
        span_add(plan, sequence, planner->given[i]);
        drafts += sequence->draft_count;
    }
    planner->last_step_has_drafts = drafts > 0;
    stat_add(&planner->config->stats->draft_tokens, drafts);
    stat_add(&planner->config->stats->computed_tokens, plan->token_count);
    stat_add(&planner->config->stats->recomputed_tokens, recomputed);
}
