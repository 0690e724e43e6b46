/* A step is planned while the one before it runs, so a sequence's newest token may not be known
 * yet: the plan then names it by slot. If that token turns out to end the sequence, the one extra
 * step's result is skipped.
 *
 * Drafts are planned as if they were right, and each that is rejected is then taken back. Its KV is
 * never committed, and the next step writes over it. */
#include "actors/scheduler/planner.h"

#include <string.h>

#include "actors/scheduler/policy/crash_isolation.h"
#include "actors/scheduler/policy/drafts.h"
#include "actors/scheduler/policy/step_budget.h"
#include "kernels/draw.h"
#include "runtime/integer.h"

bool planner_init(struct planner *planner, struct arena *arena, const struct actor_config *config,
                  struct run_queue *run_queue)
{
    *planner = (struct planner){.config = config, .run_queue = run_queue};
    planner->wants = arena_new(arena, config->limits.step.max_batch, sizeof *planner->wants);
    planner->shares = arena_new(arena, config->limits.step.max_batch, sizeof *planner->shares);
    return !arena->failed;
}

static bool needs_counts(const struct sequence *sequence)
{
    return !sequence->counts_loaded && request_is_penalized(sequence->request_state->request);
}

static uint32_t scores_wanted(const struct sequence *sequence)
{
    return sequence->request_state->prompt_count - 1 - sequence->request_state->scored;
}

/* How many tokens it could use, given its share of the rows that score prompts. If that would take
 * it to a draw that has to send its history, it takes the room for that. */
static uint32_t tokens_wanted(const struct sequence *sequence, uint32_t scores, uint32_t budget,
                              uint32_t *history_room)
{
    const struct request_state *request_state = sequence->request_state;
    if (sequence_planned_length(sequence) == request_state->limit)
        return 0;
    if (scores < scores_wanted(sequence))
        return request_state->scored + scores - sequence->planned;

    uint32_t rest = sequence_planned_length(sequence) - sequence->planned;
    if (request_state->has_grammar && !sequence->mask)
        return rest ? rest - 1 : 0;
    if (rest > budget || !needs_counts(sequence))
        return rest;
    if (sequence->length > *history_room)
        return rest - 1;
    *history_room -= sequence->length;
    return rest;
}

static uint32_t shares_total(const struct planner *planner)
{
    uint32_t total = 0;
    for (uint32_t i = 0; i < planner->run_queue->running_count; i++)
        total += planner->shares[i];
    return total;
}

/* Drafts come last, and take what is left. */
static void drafts_fit(const struct planner *planner, uint32_t room)
{
    for (uint32_t i = 0; i < planner->run_queue->running_count; i++) {
        struct sequence *sequence = planner->run_queue->running[i];
        sequence->draft_count = MIN(sequence->draft_count, room);
        room -= sequence->draft_count;
    }
}

/* Decides how many tokens each running sequence gets. */
static void shares_decide(struct planner *planner, bool is_device_idle)
{
    const struct device_limits *most = &planner->config->limits.step;
    struct run_queue *run_queue = planner->run_queue;
    struct sequence **running = run_queue->running;
    uint32_t count = run_queue->running_count;
    struct isolation isolation = suspects_isolate(run_queue);
    for (uint32_t i = 0; i < count; i++)
        planner->wants[i] =
            isolation_allows(isolation, running[i], is_device_idle) ? scores_wanted(running[i]) : 0;
    step_budget_share_rows(run_queue, planner->wants, most->max_samples - count, planner->shares);
    uint32_t spare_samples = most->max_samples - count - shares_total(planner);

    uint32_t history_room = most->max_context;
    for (uint32_t i = 0; i < count; i++) {
        if (isolation_allows(isolation, running[i], is_device_idle))
            planner->wants[i] =
                tokens_wanted(running[i], planner->shares[i], most->step_tokens, &history_room);
    }
    step_budget_share_tokens(run_queue, planner->wants, most->step_tokens, planner->shares);
    drafts_fit(planner, MIN(spare_samples, most->step_tokens - shares_total(planner)));
}

static void penalties_add(struct plan *plan, struct plan_sample *sample, struct sequence *sequence)
{
    const troupe_request *params = &sequence->request_state->request->params;
    sample->penalized = true;
    sample->repetition_penalty = params->repetition_penalty;
    sample->presence_penalty = params->presence_penalty;
    sample->frequency_penalty = params->frequency_penalty;
    if (sequence->counts_loaded)
        return;
    /* This is its first draw in this slot, so none is in flight and the history is whole. */
    sample->first_history = plan->history_count;
    sample->history_count = sequence->length;
    sample->history_prompt_count = sequence->request_state->prompt_count;
    memcpy(plan->history + plan->history_count, sequence->history,
           sequence->length * sizeof *plan->history);
    plan->history_count += sequence->length;
    sequence->counts_loaded = true;
}

static void mask_add(struct plan *plan, struct plan_sample *sample, struct sequence *sequence)
{
    uint32_t words = sequence->request_state->run_queue->request_table->limits->step.mask_words;
    sample->is_masked = true;
    sample->first_mask_word = plan->mask_word_count;
    memcpy(plan->masks + plan->mask_word_count, sequence->mask, words * sizeof *plan->masks);
    plan->mask_word_count += words;
    sequence->mask = NULL;
}

static void draw_add(struct plan *plan, struct sequence *sequence)
{
    const struct request *request = sequence->request_state->request;
    const troupe_request *params = &request->params;
    uint32_t position = sequence_planned_length(sequence);
    bool is_early = position - sequence->request_state->prompt_count < params->min_tokens;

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
            is_early ? request->list->early_bias_count : (uint32_t)params->logit_bias_count,
    };
    memcpy(plan->biases + plan->bias_count,
           is_early ? request->list->early_biases : params->logit_biases,
           sample->bias_count * sizeof *plan->biases);
    plan->bias_count += sample->bias_count;
    if (request_is_penalized(request))
        penalties_add(plan, sample, sequence);
    if (sequence->mask)
        mask_add(plan, sample, sequence);
    sequence->draws_in_flight++;
}

/* Each draft has a draw like the one before it. */
static void drafts_add(struct plan *plan, struct plan_span *span, struct sequence *sequence)
{
    uint64_t seed = sequence->request_state->request->params.seed;
    for (uint32_t i = 0; i < sequence->draft_count; i++) {
        plan->tokens[plan->token_count] =
            ngram_drafter_guess(sequence->drafter, sequence->draws_in_flight - 1);
        struct plan_sample *sample = &plan->samples[plan->sample_count++];
        *sample = sample[-1];
        sample->draw_key = draw_key(seed, sequence->choice, sequence_planned_length(sequence));
        sample->row = plan->token_count++;
        sample->history_count = 0;
        sample->draft_count++;
        span->token_count++;
        sequence->planned++;
        sequence->draws_in_flight++;
    }
}

static void scores_add(struct plan *plan, const struct plan_span *span, struct sequence *sequence)
{
    struct request_state *request_state = sequence->request_state;
    for (; request_state->scored < MIN(sequence->planned, request_state->prompt_count - 1);
         request_state->scored++) {
        plan->samples[plan->sample_count++] = (struct plan_sample){
            .row = span->first_token + request_state->scored - span->position,
            .slot = sequence->slot,
            .given_token = sequence->history[request_state->scored + 1],
            .top_logprobs = request_state->request->params.top_logprobs,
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
        .first_block = sequence->first_block,
    };
    if (sequence->planned == sequence->length)
        plan->tokens[plan->token_count] = PLAN_TOKEN_FROM_SLOT;
    else
        memcpy(plan->tokens + plan->token_count, sequence->history + sequence->planned,
               token_count * sizeof *plan->tokens);
    plan->token_count += token_count;
    sequence->planned += token_count;
    sequence->steps_in_flight++;

    scores_add(plan, span, sequence);
    if (sequence->planned < sequence_planned_length(sequence))
        return;
    draw_add(plan, sequence);
    drafts_add(plan, span, sequence);
}

void planner_fill(struct planner *planner, struct plan *plan, bool is_device_idle)
{
    shares_decide(planner, is_device_idle);
    plan->span_count = 0;
    plan->token_count = 0;
    plan->sample_count = 0;
    plan->bias_count = 0;
    plan->mask_word_count = 0;
    plan->history_count = 0;
    uint32_t recomputed = 0;
    for (uint32_t i = 0; i < planner->run_queue->running_count; i++) {
        struct sequence *sequence = planner->run_queue->running[i];
        if (planner->shares[i] == 0)
            continue;
        if (sequence->planned < sequence->furthest)
            recomputed += MIN(planner->shares[i], sequence->furthest - sequence->planned);
        span_add(plan, sequence, planner->shares[i]);
        planner->drafts_in_flight += sequence->draft_count;
    }
    stat_add(&planner->config->stats->draft_tokens, planner->drafts_in_flight);
    stat_add(&planner->config->stats->computed_tokens, plan->token_count);
    stat_add(&planner->config->stats->recomputed_tokens, recomputed);
}

static enum result_kind token_land(struct run_queue *run_queue, struct sequence *sequence,
                                   int32_t token)
{
    struct request_state *request_state = sequence->request_state;
    /* Finite logits vouch for all the KV behind them, and only now may others share it. */
    sequence->committed = sequence->length;
    sequence->history[sequence->length++] = token;
    if (sequence->choice == 0 && sequence->committed == request_state->prompt_count)
        run_queue_free_followers(run_queue, request_state);

    bool is_end = request_ends_at(request_state->request, token);
    if (!is_end && sequence->length < request_state->limit)
        return RESULT_TOKEN;
    sequence_end(sequence);
    return is_end ? RESULT_END_TOKEN : RESULT_LAST_TOKEN;
}

static struct result_info sample_land(struct run_queue *run_queue, const struct plan_sample *sample,
                                      int32_t token)
{
    struct sequence *sequence = run_queue->in_slot[sample->slot];
    bool is_draw = sample->given_token == PLAN_TOKEN_DRAWN;
    sequence->draws_in_flight -= is_draw;
    sequence->planned -= token == PLAN_TOKEN_REJECTED;
    if (sequence->state != SEQUENCE_RUNNING || token == PLAN_TOKEN_REJECTED)
        return (struct result_info){.kind = RESULT_SKIP};

    struct result_info label = {sequence->request_state->request->id, sequence->choice,
                                RESULT_PROMPT_LOGPROB};
    if (token == PLAN_TOKEN_NOT_FINITE) {
        /* Whether the request fails is for the detokenizer to say: a stop string may have ended
         * this choice a token or two ago. */
        label.kind = RESULT_NOT_FINITE;
        sequence_end(sequence);
    } else if (is_draw) {
        label.kind = token_land(run_queue, sequence, token);
    }
    return label;
}

static void spans_unpin(struct planner *planner, const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->span_count; i++)
        planner->run_queue->in_slot[plan->spans[i].slot]->steps_in_flight--;
}

void planner_land(struct planner *planner, struct step *step)
{
    const struct plan *plan = &step->plan;
    uint32_t accepted = 0;
    for (uint32_t i = 0; i < plan->sample_count; i++) {
        step->result_infos[i] =
            sample_land(planner->run_queue, &plan->samples[i], step->results[i].token);
        bool is_draft = plan->samples[i].draft_count > 0;
        planner->drafts_in_flight -= is_draft;
        accepted += is_draft && step->result_infos[i].kind != RESULT_SKIP;
    }
    stat_add(&planner->config->stats->draft_tokens_accepted, accepted);
    suspects_clear(planner->run_queue, plan);
    spans_unpin(planner, plan);
}

void planner_abandon(struct planner *planner, const struct plan *plan)
{
    for (uint32_t i = 0; i < plan->sample_count; i++) {
        struct sequence *sequence = planner->run_queue->in_slot[plan->samples[i].slot];
        if (plan->samples[i].given_token == PLAN_TOKEN_DRAWN)
            sequence->draws_in_flight--;
        else
            sequence->request_state->scored--;
        bool is_draft = plan->samples[i].draft_count > 0;
        sequence->planned -= is_draft;
        planner->drafts_in_flight -= is_draft;
    }
    spans_unpin(planner, plan);
}
