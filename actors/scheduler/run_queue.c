/* Every change of a sequence's status. */
#include "actors/scheduler/run_queue.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    /* A flow is small until more than max_batch / this many sequences have joined it. So one
     * prompt's choices run side by side, and do not push their flow back in the fair queue. */
    SMALL_FLOW_DIVISOR = 8,
};

bool run_queue_init(struct run_queue *queue, struct arena *arena, struct request_table *table)
{
    uint32_t slots = table->limits->device.max_batch;
    *queue = (struct run_queue){.table = table, .limits = table->limits};
    queue->layout = limits_cache_layout(&table->limits->device);
    queue->running = arena_new(arena, slots, sizeof *queue->running);
    queue->in_slot = arena_new(arena, slots, sizeof *queue->in_slot);
    queue->free_slots = arena_new(arena, slots, sizeof *queue->free_slots);
    if (arena->failed)
        return false;
    while (slots > 0)
        queue->free_slots[queue->free_slot_count++] = --slots;
    return true;
}

void run_queue_free(struct run_queue *queue)
{
    while (queue->ended) {
        struct sequence *sequence = queue->ended;
        queue->ended = sequence->next_ended;
        run_queue_free_sequence(sequence);
    }
}

/* ---- Waiting ---- */

static void waiting_add(struct run_queue *queue, struct sequence *sequence)
{
    sequence->status = SEQUENCE_WAITING;
    queue->waiting_count++;
    if (sequence != queue->stalled_head)
        fair_queue_add(sequence->parent->flow, &sequence->entry);
}

static void waiting_remove(struct run_queue *queue, struct sequence *sequence)
{
    queue->waiting_count--;
    if (sequence->is_deferred)
        heap_remove(&queue->deferred, &sequence->entry.node);
    else if (sequence != queue->stalled_head)
        fair_queue_remove(sequence->parent->flow, &sequence->entry);
    sequence->is_deferred = false;
}

void run_queue_defer(struct run_queue *queue, struct sequence *sequence)
{
    fair_queue_remove(sequence->parent->flow, &sequence->entry);
    sequence->is_deferred = queue->stalled_head != NULL;
    if (sequence->is_deferred)
        heap_insert(&queue->deferred, &sequence->entry.node);
    else
        queue->stalled_head = sequence;
}

static void stall_end(struct run_queue *queue)
{
    if (queue->stalled_head->status == SEQUENCE_WAITING)
        fair_queue_add(queue->stalled_head->parent->flow, &queue->stalled_head->entry);
    queue->stalled_head = NULL;
    queue->stalled_head_goes_first = false;
    while (queue->deferred.first) {
        struct sequence *sequence = OWNER_OF(queue->deferred.first, struct sequence, entry.node);
        waiting_remove(queue, sequence);
        waiting_add(queue, sequence);
    }
    for (uint32_t i = 0; i < queue->running_count; i++)
        queue->running[i]->is_backfilled = false;
}

static uint32_t small_flow_size(const struct run_queue *queue)
{
    return MAX(queue->limits->device.max_batch / SMALL_FLOW_DIVISOR, 1);
}

/* A negative priority lets a flow take more than a fair share of its tenant's slots. */
static void flow_join(struct run_queue *queue, struct request_state *state)
{
    state->queue = queue;
    queue->live_sequences += state->live_sequences;
    state->flow =
        fair_queue_join(&queue->table->fair_nodes, &queue->waiting, state->request->list->owner);
    state->flow->sequences_added += state->live_sequences;
    if (state->flow->sequences_added > small_flow_size(queue) &&
        state->request->params.priority >= 0)
        fair_node_order_by_running(state->flow);
}

void run_queue_add(struct run_queue *queue, struct request_state *state)
{
    flow_join(queue, state);
    waiting_add(queue, &state->sequences[0]);
}

void run_queue_add_later_choices(struct run_queue *queue, struct request_state *state)
{
    for (uint32_t choice = 1; choice < state->choices; choice++) {
        if (state->sequences[choice].status == SEQUENCE_AWAITING_PROMPT)
            waiting_add(queue, &state->sequences[choice]);
    }
}

bool run_queue_can_move(const struct request_state *state)
{
    const struct sequence *end = state->sequences + state->choices;
    for (const struct sequence *each = state->sequences; each < end; each++) {
        if (each->status != SEQUENCE_FREED && (each->slot != SLOT_NONE || each->swap.tokens > 0))
            return false;
    }
    return true;
}

void run_queue_move(struct request_state *state, struct run_queue *to)
{
    struct run_queue *from = state->queue;
    struct sequence *end = state->sequences + state->choices;
    if (from->stalled_head && from->stalled_head->parent == state)
        stall_end(from);
    for (struct sequence *each = state->sequences; each < end; each++) {
        if (each->status == SEQUENCE_WAITING)
            waiting_remove(from, each);
    }
    from->live_sequences -= state->live_sequences;
    fair_queue_leave(&from->table->fair_nodes, state->flow);
    flow_join(to, state);
    for (struct sequence *each = state->sequences; each < end; each++) {
        if (each->status == SEQUENCE_WAITING)
            waiting_add(to, each);
        if (each->resume_reason != RESUME_NONE)
            each->resume_reason = RESUME_MOVED;
    }
}

uint64_t run_queue_start_next_timeout(struct run_queue *queue)
{
    const struct sequence *first = run_queue_first_waiting(queue);
    if (!first)
        return CLOCK_NEVER;
    request_state_start_timeout(first->parent, queue->table->now_ns);
    return first->parent->has_deadline ? (uint64_t)first->parent->deadline.key.major : CLOCK_NEVER;
}

/* ---- Running ---- */

static bool is_older(const struct sequence *sequence, const struct sequence *other)
{
    if (sequence->entry.virtual_arrival_ns != other->entry.virtual_arrival_ns)
        return sequence->entry.virtual_arrival_ns < other->entry.virtual_arrival_ns;
    return sequence->entry.node.key.minor < other->entry.node.key.minor;
}

bool run_queue_assign_slot(struct run_queue *queue, struct sequence *sequence)
{
    if (!sequence_restore_history(sequence))
        return false;
    sequence->is_backfilled = false;
    if (sequence != queue->stalled_head) {
        sequence->entry.virtual_arrival_ns = fair_node_virtual_arrival_ns(sequence->parent->flow);
        sequence->is_backfilled = queue->stalled_head && is_older(queue->stalled_head, sequence);
    }
    waiting_remove(queue, sequence);
    fair_node_count_running(sequence->parent->flow, 1);
    sequence->status = SEQUENCE_RUNNING;
    sequence->slot = queue->free_slots[--queue->free_slot_count];
    queue->in_slot[sequence->slot] = sequence;

    uint32_t at = queue->running_count++;
    for (; at > 0 && is_older(sequence, queue->running[at - 1]); at--)
        queue->running[at] = queue->running[at - 1];
    queue->running[at] = sequence;
    return true;
}

/* Each admission uses up the tenant's turn. A large flow keeps its turn until all choices of the
 * prompt are admitted, or as many of them as a small flow may have. */
void run_queue_confirm_admission(struct run_queue *queue, struct sequence *sequence)
{
    struct request_state *parent = sequence->parent;
    uint64_t now_ns = queue->table->now_ns;
    uint32_t choices_begun = sequence->choice + 1;
    bool ends_turn =
        choices_begun == parent->choices || choices_begun % small_flow_size(queue) == 0;
    if (ends_turn && parent->flow->is_ordered_by_running && !sequence->entry.was_admitted)
        fair_node_take_turn(parent->flow, now_ns);
    fair_node_take_turn(parent->flow->parent, now_ns);
    sequence->entry.was_admitted = true;
    parent->first_run_ns = MIN(parent->first_run_ns, now_ns);
    request_state_start_timeout(parent, now_ns);
    sequence_start_drafter(sequence);
    if (sequence == queue->stalled_head)
        stall_end(queue);
}

static void running_remove(struct run_queue *queue, const struct sequence *sequence)
{
    fair_node_count_running(sequence->parent->flow, -1);
    uint32_t at = --queue->running_count;
    while (queue->running[at] != sequence)
        at--;
    memmove(queue->running + at, queue->running + at + 1,
            (queue->running_count - at) * sizeof *queue->running);
}

void run_queue_return_to_waiting(struct run_queue *queue, struct sequence *sequence)
{
    running_remove(queue, sequence);
    run_queue_free_slot(queue, sequence);
    sequence->recompute_until = MAX(sequence->recompute_until, sequence->planned);
    sequence->planned = 0;
    sequence->committed = 0;
    sequence->penalty_counts_uploaded = false;
    sequence_shrink_history(sequence);
    waiting_add(queue, sequence);
}

/* Swap is in the ranks' memory, and so is lost with the KV. */
static void swap_lose(struct request_state *state)
{
    for (uint32_t choice = 0; choice < state->choices; choice++) {
        struct sequence *sequence = &state->sequences[choice];
        if (sequence->swap.tokens > 0)
            sequence->resume_reason = RESUME_RANK_LOST;
        sequence->swap.tokens = 0;
    }
}

void run_queue_lose_kv(struct run_queue *queue)
{
    if (queue->stalled_head)
        stall_end(queue);
    for (struct sequence *sequence; (sequence = run_queue_newest_running(queue));) {
        sequence->resume_reason = RESUME_RANK_LOST;
        run_queue_return_to_waiting(queue, sequence);
    }
    for (struct sequence *each = queue->ended; each; each = each->next_ended) {
        if (each->slot != SLOT_NONE)
            run_queue_free_slot(queue, each);
    }
    run_queue_free(queue);
    for (uint32_t index = 0; index < queue->limits->max_queue; index++) {
        struct request_state *state = queue->table->requests[index];
        if (state && state->queue == queue)
            swap_lose(state);
    }
}

/* ---- Ending ---- */

void run_queue_end(struct sequence *sequence)
{
    struct request_state *parent = sequence->parent;
    struct run_queue *queue = parent->queue;
    if (sequence->status >= SEQUENCE_ENDED)
        return;
    if (sequence == queue->stalled_head)
        stall_end(queue);
    if (sequence->status == SEQUENCE_WAITING)
        waiting_remove(queue, sequence);
    else if (sequence->status == SEQUENCE_RUNNING)
        running_remove(queue, sequence);
    queue->live_sequences--;
    if (--parent->live_sequences == 0) {
        fair_queue_leave(&queue->table->fair_nodes, parent->flow);
        request_table_begin_finish(parent);
    }

    sequence->status = SEQUENCE_ENDED;
    if (sequence->slot == SLOT_NONE && sequence->swap.tokens == 0) {
        run_queue_free_sequence(sequence);
    } else {
        sequence->next_ended = queue->ended;
        queue->ended = sequence;
    }
}

void run_queue_fail(struct request_state *state, const struct error *error)
{
    if (state->live_sequences > 0)
        state->error = error;
    for (uint32_t choice = 0; choice < state->choices; choice++)
        run_queue_end(&state->sequences[choice]);
}

void run_queue_fail_with_copy(struct request_state *state, const struct error *error)
{
    if (state->live_sequences == 0)
        return;
    struct error *copy = allocator_new(state->table->allocator, 1, sizeof *copy);
    if (copy)
        *copy = *error;
    state->owns_error = copy != NULL;
    run_queue_fail(state, copy ? copy : &error_out_of_memory);
}

void run_queue_free_slot(struct run_queue *queue, struct sequence *sequence)
{
    queue->in_slot[sequence->slot] = NULL;
    queue->free_slots[queue->free_slot_count++] = sequence->slot;
    sequence->slot = SLOT_NONE;
    sequence_forget_masks(sequence);
    sequence->draft_count = 0;
}

void run_queue_free_sequence(struct sequence *sequence)
{
    sequence_free_history(sequence);
    sequence->status = SEQUENCE_FREED;
    request_state_unref(sequence->parent);
}
