/* A right draft gives what the next step would have, and a wrong one leaves no trace. */
#include <stdlib.h>

#include "kernels/draw.h"
#include "runtime/integer.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/script.h"

enum {
    SLOTS = 6,
    DRAWS = 48,
    MOST_STEP_DRAFTS = 7, /* but in one slot */
    STEP_TOKENS = 128,
    TOP_LOGPROBS = 3,
};

/* The penalties are large, and one rewards, so that a count that is off by one shows. */
static const struct plan_sample controls[SLOTS] = {
    {.top_p = 1, .penalized = true, .repetition_penalty = 1, .frequency_penalty = 0.25F},
    {.top_p = 1, .penalized = true, .repetition_penalty = 3, .presence_penalty = 0.5F},
    {.temperature = 1, .top_p = 1},
    {.temperature = 0.7F, .top_p = 0.8F, .penalized = true, .repetition_penalty = 2},
    {.temperature = 0.7F, .top_k = 5, .top_p = 0.9F, .penalized = true, 1.5F, 0, 0.5F},
    {.temperature = 1.5F, .top_p = 1, .min_p = 0.1F, .penalized = true, 1, 0.5F, -0.125F},
};

/* One slot's sequence. Its results come from decoding it plainly. */
struct track {
    int32_t *prompt;
    uint32_t prompt_count;
    struct plan_result results[DRAWS];
    uint32_t drawn;
};

struct trial {
    struct rig *rig;
    struct track tracks[SLOTS];
    uint32_t slots; /* in use */
    uint32_t accepted;
    uint32_t rejected;
};

/* The span ends with the drafts. The first has the prompt too, and the rest go on from the slot. */
static void span_add(struct trial *trial, uint32_t slot, const int32_t *drafts, uint32_t count)
{
    const struct track *track = &trial->tracks[slot];
    struct plan *plan = &trial->rig->step->plan;
    uint32_t position = track->prompt_count + track->drawn - 1;
    int32_t tokens[1 + PLAN_MAX_DRAFTS] = {track->drawn ? PLAN_TOKEN_FROM_SLOT
                                                        : track->prompt[position]};
    for (uint32_t i = 0; i < count; i++)
        tokens[1 + i] = drafts[i];
    rig_add_span(trial->rig, slot, position, tokens, 1 + count);
    for (uint32_t i = 0; i <= count; i++) {
        struct plan_sample *sample = rig_add_sample(trial->rig, i);
        uint32_t row = sample->row;
        *sample = controls[slot];
        sample->draw_key = draw_key(5, slot, position + i);
        sample->row = row;
        sample->slot = slot;
        sample->given_token = PLAN_TOKEN_DRAWN;
        sample->top_logprobs = TOP_LOGPROBS;
        sample->bias_count = 1;
        sample->draft_count = i;
        if (track->drawn + i == 0) {
            sample->first_history = plan->history_count;
            sample->history_count = sample->history_prompt_count = 1;
            plan->history[plan->history_count++] = tokens[0];
        }
    }
}

static const struct plan *step_begin(struct trial *trial)
{
    struct plan *plan = rig_begin(trial->rig);
    plan->biases[plan->bias_count++] = (troupe_logit_bias){TOY_POISON, -INFINITY};
    return plan;
}

static void prompts_run(struct trial *trial)
{
    for (uint32_t slot = 0; slot < trial->slots; slot++) {
        struct track *track = &trial->tracks[slot];
        track->drawn = 0;
        for (uint32_t at = 0; at + 1 < track->prompt_count; at += DICE_SLOTS) {
            rig_begin(trial->rig);
            rig_add_span(trial->rig, slot, at, track->prompt + at,
                         MIN(DICE_SLOTS, track->prompt_count - 1 - at));
            rig_run(trial->rig);
        }
    }
}

static void decode_plainly(struct trial *trial)
{
    prompts_run(trial);
    for (uint32_t i = 0; i < DRAWS; i++) {
        step_begin(trial);
        for (uint32_t slot = 0; slot < trial->slots; slot++)
            span_add(trial, slot, NULL, 0);
        const struct plan_result *results = rig_run(trial->rig);
        for (uint32_t slot = 0; slot < trial->slots; slot++)
            trial->tracks[slot].results[trial->tracks[slot].drawn++] = results[slot];
    }
}

/* Adds a span in which at most one draft is wrong, and returns how many come before that. Even one
 * that gives NaN must leave no trace. */
static uint32_t drafts_add(struct trial *trial, uint32_t slot)
{
    const struct track *track = &trial->tracks[slot];
    uint64_t bits = draw_bits(trial->rig->launched, slot);
    uint32_t count = bits % (1 + (slot ? MOST_STEP_DRAFTS : PLAN_MAX_DRAFTS));
    count = MIN(count, DRAWS - 1 - track->drawn);
    int32_t drafts[PLAN_MAX_DRAFTS];
    for (uint32_t i = 0; i < count; i++)
        drafts[i] = track->results[track->drawn + i].token;
    uint32_t right = MIN((bits >> 32) % 8, count);
    if (right < count)
        drafts[right] = bits >> 63 ? TOY_POISON : drafts[right] == 0 ? 2 : 0;
    span_add(trial, slot, drafts, count);
    return right;
}

static void decode_with_drafts(struct trial *trial)
{
    prompts_run(trial);
    for (;;) {
        uint32_t right[SLOTS] = {0};
        const struct plan *plan = step_begin(trial);
        for (uint32_t slot = 0; slot < trial->slots; slot++) {
            if (trial->tracks[slot].drawn < DRAWS)
                right[slot] = drafts_add(trial, slot);
        }
        if (plan->span_count == 0)
            return;
        const struct plan_result *results = rig_run(trial->rig);
        for (uint32_t i = 0; i < plan->sample_count; i++) {
            const struct plan_sample *sample = &plan->samples[i];
            struct track *track = &trial->tracks[sample->slot];
            if (sample->draft_count > right[sample->slot]) {
                cr_assert_eq(results[i].token, PLAN_TOKEN_REJECTED);
                trial->rejected++;
                continue;
            }
            const struct plan_result *plain = &track->results[track->drawn++];
            cr_assert(results_identical(plain, &results[i], TOP_LOGPROBS),
                      "slot %u, draw %u, after %u drafts: %d at %.9g for %d at %.9g", sample->slot,
                      track->drawn, sample->draft_count, results[i].token, results[i].logprob,
                      plain->token, plain->logprob);
            trial->accepted += sample->draft_count > 0;
        }
    }
}

static void trial_run(struct rig *rig, const uint32_t *prompt_counts, uint32_t slots)
{
    struct trial trial = {rig, .slots = slots};
    for (uint32_t slot = 0; slot < slots; slot++) {
        trial.tracks[slot].prompt = toy_tokens(rig->toy, prompt_counts[slot], slot);
        trial.tracks[slot].prompt_count = prompt_counts[slot];
    }
    decode_plainly(&trial);
    rig_poison(rig);
    decode_with_drafts(&trial);
    cr_assert(trial.accepted > 0 && trial.rejected > 0);
    for (uint32_t slot = 0; slot < slots; slot++)
        free(trial.tracks[slot].prompt);
}

/* Few tokens, so that they repeat among the drafts of one step. */
TARGET_TEST(drafts_keep_the_penalties_and_the_last_token)
{
    struct dice dice;
    dice_make(&dice, target, 16);
    dice_open(&dice, target);
    trial_run(&dice.rig, (uint32_t[SLOTS]){1, 2, 3, 4, 5, 6}, SLOTS);
    dice_close(&dice);
}

/* Each sequence crosses from one segment of keys to the next. A GPU also takes the first alone. */
TARGET_TEST(drafts_keep_the_bits_at_any_context)
{
    static const struct toy_design design = {
        "drafts", 64, 7, 1, 64, 64, 40, DTYPE_BFLOAT16, .windows = {0, 200},
    };
    static const uint32_t on_cpu[] = {240, 3};
    static const uint32_t on_gpu[SLOTS] = {1510, 1000, 240, 110, 100, 3};
    struct toy *toy = rig_toy(target, &design);
    bool is_gpu = target_is_gpu(target);
    const uint32_t *counts = is_gpu ? on_gpu : on_cpu;
    struct rig rig;
    rig_open(&rig, target, toy,
             (struct rig_options){
                 .max_context = counts[0] + DRAWS, .max_batch = SLOTS, .step_tokens = STEP_TOKENS});
    trial_run(&rig, counts, is_gpu ? COUNT_OF(on_gpu) : COUNT_OF(on_cpu));
    if (is_gpu)
        trial_run(&rig, counts, 1);
    rig_close(&rig);
    toy_free(toy);
}
