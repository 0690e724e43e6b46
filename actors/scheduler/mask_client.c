/* A step is usually planned while the one before it runs, when no mask can be known yet. So where
 * enough sequences need masks, planning waits for the step and briefly for them, and all keep pace.
 * Where few do, they sit out the steps that come too soon. */
#include "actors/scheduler/mask_client.h"

#include "runtime/stage.h"

#define MASK_PATIENCE_NS (NS_PER_MS / 2)

enum {
    WORTH_WAITING_FOR_ONE_IN = 16,
};

bool guides_init(struct guides *guides, struct arena *arena)
{
    const struct device_limits *most = &guides->roster->docket->limits->step;
    guides->by_slot = arena_new(arena, most->max_batch, sizeof *guides->by_slot);
    uint32_t *words = arena_new(arena, (size_t)most->max_batch * most->mask_words, sizeof *words);
    for (uint32_t slot = 0; !arena->failed && slot < most->max_batch; slot++)
        guides->by_slot[slot].order.mask = words + (size_t)slot * most->mask_words;
    return !arena->failed;
}

/* The slot's guide may still be out for whoever had the slot before. */
static void guide_send(struct guides *guides, struct sequence *sequence, uint64_t now_ns)
{
    struct guide *guide = &guides->by_slot[sequence->slot];
    struct job *job = sequence->job;
    if (sequence->mask || sequence->is_with_masker || sequence->draws_in_flight || guide->sequence)
        return;
    const struct request *request = job->request;
    guide->order = (struct mask_order){
        .grammar = request->grammar->grammar,
        .output = sequence->history + job->prompt_count,
        .output_count = sequence->length - job->prompt_count,
        .end_tokens = request->list->end_tokens,
        .end_token_count = request->list->end_token_count,
        .bookmark = sequence->bookmark,
        .mask = guide->order.mask,
    };
    guide->owner = request->list->owner;
    guide->sequence = sequence;
    guide->replica = guides->replica;
    sequence->is_with_masker = true;
    job->masks_out++;
    guides->due_ns = now_ns + MASK_PATIENCE_NS;
    edge_send(guides->to_masker, (struct message){MESSAGE_MASK, .id = request->id, .guide = guide});
}

uint64_t guides_ask(struct guides *guides, uint64_t now_ns)
{
    const struct roster *roster = guides->roster;
    uint32_t guided = 0;
    bool is_any_drawing = false;
    bool is_any_out = false;
    for (uint32_t i = 0; i < roster->running_count; i++) {
        struct sequence *sequence = roster->running[i];
        if (!sequence->job->has_grammar)
            continue;
        guide_send(guides, sequence, now_ns);
        guided++;
        is_any_drawing |= sequence->draws_in_flight > 0;
        is_any_out |= sequence->is_with_masker;
    }
    if (guided * WORTH_WAITING_FOR_ONE_IN < roster->running_count)
        return ACTOR_AGAIN;
    return is_any_drawing ? ACTOR_IDLE : is_any_out ? guides->due_ns : ACTOR_AGAIN;
}

void guides_settle(struct guides *guides, struct message message)
{
    struct guide *guide = message.guide;
    struct sequence *sequence = guide->sequence;
    struct job *job = sequence->job;
    guide->sequence = NULL;
    sequence->bookmark = guide->order.bookmark;
    bool is_in_place = guides->roster->in_slot[guide - guides->by_slot] == sequence;
    bool is_made = !message.error && !guide->is_unfinished;
    sequence->mask = is_in_place && is_made ? guide->order.mask : NULL;
    sequence_leave_masker(sequence);
    if (message.error && sequence->state < SEQUENCE_LEAVING) {
        job->request->error = *message.error;
        job_fail(job, &job->request->error);
    }
}
