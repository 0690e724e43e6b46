/* A step is usually planned while the one before it runs, when no mask can be known yet. So where
 * enough sequences need masks, planning waits for the step and briefly for them, and all keep pace.
 * Where few do, they sit out the steps that come too soon. */
#include "actors/scheduler/mask_client.h"

#include "runtime/actor_thread.h"

#define MASK_TIMEOUT_NS (NS_PER_MS / 2)

enum {
    WORTH_WAITING_FOR_ONE_IN = 16,
};

bool mask_client_init(struct mask_client *mask_client, struct arena *arena)
{
    const struct device_limits *most = &mask_client->run_queue->request_table->limits->step;
    mask_client->by_slot = arena_new(arena, most->max_batch, sizeof *mask_client->by_slot);
    uint32_t *words = arena_new(arena, (size_t)most->max_batch * most->mask_words, sizeof *words);
    for (uint32_t slot = 0; !arena->failed && slot < most->max_batch; slot++)
        mask_client->by_slot[slot].query.mask = words + (size_t)slot * most->mask_words;
    return !arena->failed;
}

/* The slot's mask request may still be out for whoever had the slot before. */
static void mask_request_send(struct mask_client *mask_client, struct sequence *sequence,
                              uint64_t now_ns)
{
    struct mask_request *mask_request = &mask_client->by_slot[sequence->slot];
    struct request_state *request_state = sequence->request_state;
    if (sequence->mask || sequence->is_with_grammar_actor || sequence->draws_in_flight ||
        mask_request->sequence)
        return;
    const struct request *request = request_state->request;
    mask_request->query = (struct mask_query){
        .grammar = request->grammar->grammar,
        .output = sequence->history + request_state->prompt_count,
        .output_count = sequence->length - request_state->prompt_count,
        .end_tokens = request->list->end_tokens,
        .end_token_count = request->list->end_token_count,
        .cursor_ref = sequence->cursor_ref,
        .mask = mask_request->query.mask,
    };
    mask_request->owner = request->list->owner;
    mask_request->sequence = sequence;
    mask_request->replica = mask_client->replica;
    sequence->is_with_grammar_actor = true;
    request_state->masks_out++;
    mask_client->due_ns = now_ns + MASK_TIMEOUT_NS;
    channel_send(mask_client->to_grammar_actor,
                 (struct message){MESSAGE_MASK, .id = request->id, .mask_request = mask_request});
}

uint64_t mask_client_ask(struct mask_client *mask_client, uint64_t now_ns)
{
    const struct run_queue *run_queue = mask_client->run_queue;
    uint32_t guided = 0;
    bool is_any_drawing = false;
    bool is_any_out = false;
    for (uint32_t i = 0; i < run_queue->running_count; i++) {
        struct sequence *sequence = run_queue->running[i];
        if (!sequence->request_state->has_grammar)
            continue;
        mask_request_send(mask_client, sequence, now_ns);
        guided++;
        is_any_drawing |= sequence->draws_in_flight > 0;
        is_any_out |= sequence->is_with_grammar_actor;
    }
    if (guided * WORTH_WAITING_FOR_ONE_IN < run_queue->running_count)
        return ACTOR_AGAIN;
    return is_any_drawing ? ACTOR_IDLE : is_any_out ? mask_client->due_ns : ACTOR_AGAIN;
}

void mask_client_settle(struct mask_client *mask_client, struct message message)
{
    struct mask_request *mask_request = message.mask_request;
    struct sequence *sequence = mask_request->sequence;
    struct request_state *request_state = sequence->request_state;
    mask_request->sequence = NULL;
    sequence->cursor_ref = mask_request->query.cursor_ref;
    bool is_in_place =
        mask_client->run_queue->in_slot[mask_request - mask_client->by_slot] == sequence;
    bool is_made = !message.error && !mask_request->is_unfinished;
    sequence->mask = is_in_place && is_made ? mask_request->query.mask : NULL;
    sequence_leave_grammar_actor(sequence);
    if (message.error && sequence->state < SEQUENCE_FINISHED) {
        request_state->request->error = *message.error;
        request_state_fail(request_state, &request_state->request->error);
    }
}
