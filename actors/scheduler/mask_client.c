/* A step is usually planned while the previous one runs, when no mask can be known yet. If many
 * sequences need masks, planning waits for that step and then briefly for the masks. If only a few
 * do, planning goes ahead, and a sequence with no mask yet is left out of the step. */
#include "actors/scheduler/mask_client.h"

#include <string.h>

#define MASK_TIMEOUT_NS (NS_PER_MS / 2)

enum {
    /* Planning waits for masks if at least 1/this of the running sequences need them. */
    WORTH_WAITING_DIVISOR = 16,
};

bool mask_client_init(struct mask_client *client, struct arena *arena, struct run_queue *queue,
                      uint32_t replica, struct channel *to_grammar_actor)
{
    const struct device_limits *limits = &queue->limits->device;
    *client = (struct mask_client){.queue = queue, .to_grammar_actor = to_grammar_actor};
    client->by_slot = arena_new(arena, limits->max_batch, sizeof *client->by_slot);
    uint32_t *words =
        arena_new(arena, (size_t)limits->max_batch * limits->mask_words, sizeof *words);
    for (uint32_t slot = 0; !arena->failed && slot < limits->max_batch; slot++) {
        client->by_slot[slot].query.mask = words + (size_t)slot * limits->mask_words;
        client->by_slot[slot].replica = replica;
    }
    return !arena->failed;
}

/* The grammar actor may still have the slot's mask request, for the slot's previous sequence. */
static void mask_send(struct mask_client *client, struct sequence *sequence, uint64_t now_ns)
{
    struct mask_request *mask = &client->by_slot[sequence->slot];
    struct request_state *parent = sequence->parent;
    if (sequence->has_asked || sequence->awaits_mask || mask->sequence ||
        (sequence->draws_in_flight && !sequence->is_free))
        return;
    bool drafts_are_next = sequence->draws_in_flight == sequence->drafts_in_flight + 1;
    memcpy(mask->drafts, sequence->drafts, sizeof mask->drafts);
    const struct request *request = parent->request;
    mask->query = (struct mask_query){
        .grammar = request->grammar,
        .output = sequence->history + parent->prompt_count,
        .output_count = sequence->length - parent->prompt_count,
        .end_tokens = request->list->end_tokens,
        .end_token_count = request->list->end_token_count,
        .cursor_ref = sequence->cursor_ref,
        .mask = mask->query.mask,
        .drafts = mask->drafts,
        .draft_count = drafts_are_next ? sequence->drafts_in_flight : 0,
    };
    mask->owner = request->list->owner;
    mask->sequence = sequence;
    sequence->awaits_mask = sequence->has_asked = true;
    parent->masks_in_flight++;
    if (!sequence->is_free)
        client->due_ns = now_ns + MASK_TIMEOUT_NS;
    channel_send(client->to_grammar_actor,
                 (struct message){MESSAGE_MASK, .id = request->id, .mask = {mask}});
}

uint64_t mask_client_send(struct mask_client *client, uint64_t now_ns)
{
    const struct run_queue *queue = client->queue;
    uint32_t masked_count = 0;
    bool awaits_step = false;
    bool awaits_mask = false;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        struct sequence *sequence = queue->running[i];
        if (!sequence->parent->has_grammar)
            continue;
        mask_send(client, sequence, now_ns);
        if (sequence->is_free)
            continue;
        masked_count++;
        awaits_step |= sequence->draws_in_flight > 0;
        awaits_mask |= sequence->awaits_mask;
    }
    if (masked_count * WORTH_WAITING_DIVISOR < queue->running_count)
        return PLAN_NOW;
    return awaits_step ? PLAN_AFTER_STEP : awaits_mask ? client->due_ns : PLAN_NOW;
}

/* The draws that are in flight without this mask will be discarded, and it is asked for again. */
static void mask_take(struct sequence *sequence, const struct mask_query *query)
{
    sequence->free_draws = query->free_count;
    sequence->is_free = query->free_count > 0;
    if (!sequence->is_free && sequence->draws_in_flight == 0)
        sequence->mask = query->mask;
}

void mask_client_handle(struct masked_payload masked)
{
    struct mask_request *mask = masked.request;
    struct sequence *sequence = mask->sequence;
    mask->sequence = NULL;
    sequence->cursor_ref = mask->query.cursor_ref;
    if (masked.outcome != MASK_MADE)
        sequence->has_asked = false;
    else if (sequence->has_asked)
        mask_take(sequence, &mask->query);
    sequence_mask_returned(sequence);
    if (masked.outcome == MASK_FAILED && sequence->status < SEQUENCE_ENDED)
        run_queue_fail_with_copy(sequence->parent, &mask->error);
}

bool mask_client_check_draw(struct sequence *sequence, const struct plan_sample *sample,
                            int32_t token)
{
    sequence->has_asked = false;
    if (token == PLAN_TOKEN_REJECTED) {
        sequence->free_draws = 0; /* they followed the drafts */
        return true;
    }
    if (sample->is_masked)
        return true;
    if (sequence->free_draws > 0) {
        sequence->free_draws--;
        return true;
    }
    sequence_forget_masks(sequence);
    sequence->penalty_counts_uploaded = false; /* the device has counted the draw */
    return false;
}
