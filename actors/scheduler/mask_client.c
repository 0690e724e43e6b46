/* A step is usually planned while the previous one runs, when no mask can be known yet. If many
 * sequences need masks, planning waits for that step and then briefly for the masks. If only a few
 * do, planning goes ahead, and a sequence with no mask yet is left out of the step. */
#include "actors/scheduler/mask_client.h"

#define MASK_TIMEOUT_NS (NS_PER_MS / 2)

enum {
    /* Planning waits for masks if at least 1/this of the running sequences have a grammar. */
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
    if (sequence->mask || sequence->awaits_mask || sequence->draws_in_flight || mask->sequence)
        return;
    const struct request *request = parent->request;
    mask->query = (struct mask_query){
        .grammar = request->grammar,
        .output = sequence->history + parent->prompt_count,
        .output_count = sequence->length - parent->prompt_count,
        .end_tokens = request->list->end_tokens,
        .end_token_count = request->list->end_token_count,
        .cursor_ref = sequence->cursor_ref,
        .mask = mask->query.mask,
    };
    mask->owner = request->list->owner;
    mask->sequence = sequence;
    sequence->awaits_mask = true;
    parent->masks_in_flight++;
    client->due_ns = now_ns + MASK_TIMEOUT_NS;
    channel_send(client->to_grammar_actor,
                 (struct message){MESSAGE_MASK, .id = request->id, .mask = {mask}});
}

uint64_t mask_client_send(struct mask_client *client, uint64_t now_ns)
{
    const struct run_queue *queue = client->queue;
    uint32_t with_grammar = 0;
    bool awaits_step = false;
    bool awaits_mask = false;
    for (uint32_t i = 0; i < queue->running_count; i++) {
        struct sequence *sequence = queue->running[i];
        if (!sequence->parent->has_grammar)
            continue;
        mask_send(client, sequence, now_ns);
        with_grammar++;
        awaits_step |= sequence->draws_in_flight > 0;
        awaits_mask |= sequence->awaits_mask;
    }
    if (with_grammar * WORTH_WAITING_DIVISOR < queue->running_count)
        return PLAN_NOW;
    return awaits_step ? PLAN_AFTER_STEP : awaits_mask ? client->due_ns : PLAN_NOW;
}

void mask_client_handle(struct mask_client *client, struct masked_payload masked)
{
    struct mask_request *mask = masked.request;
    struct sequence *sequence = mask->sequence;
    mask->sequence = NULL;
    sequence->cursor_ref = mask->query.cursor_ref;
    bool has_same_slot = client->queue->in_slot[mask - client->by_slot] == sequence;
    sequence->mask = has_same_slot && masked.outcome == MASK_MADE ? mask->query.mask : NULL;
    sequence_mask_returned(sequence);
    if (masked.outcome == MASK_FAILED && sequence->status < SEQUENCE_ENDED)
        run_queue_fail_with_copy(sequence->parent, &mask->error);
}
