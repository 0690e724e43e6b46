/* Every change of a sequence's status. */
#include "actors/scheduler/run_queue.h"

#include <string.h>

#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    /* A flow is small if it has at most this fraction of max_batch sequences. They share their
     * prompt's KV, so they run side by side, and do not count as load in the fair queue. */
    SMALL_FLOW_ONE_IN = 8,
};

bool run_queue_init(struct run_queue *queue, struct arena *arena, struct request_table *table)
{
    uint32_t slots = table->limits->step.max_batch;
    *queue = (struct run_queue){.table = table, .limits = table->limits};
    queue->layout = limits_cache_layout(&table->limits->step);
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
    while (queue->finished) {
        struct sequence *sequence = queue->finished;
        queue->finished = sequence->next_finished;
        run_queue_free_sequence(sequence);
    }
}

/* ---- Waiting ---- */

static void waiting_add(struct run_queue *queue, struct sequence *sequence)
{
    sequence->status = SEQUENCE_WAITING;
    queue->waiting_count++;
    if (sequence != queue->blocked)
        fair_queue_add(sequence->parent->flow, &sequence->entry);
}

static void waiting_remove(struct run_queue *queue, struct sequence *sequence)
{
    queue->waiting_count--;
    if (sequence->is_skipped)
        heap_remove(&queue->skipped, &sequence->entry.node);
    else if (sequence != queue->blocked)
        fair_queue_remove(sequence->parent->flow, &sequence->entry);
    sequence->is_skipped = false;
}

void run_queue_skip(struct run_queue *queue, struct sequence *sequence)
{
    fair_queue_remove(sequence->parent->flow, &sequence->entry);
    sequence->is_skipped = queue->blocked != NULL;
    if (sequence->is_skipped)
        heap_insert(&queue->skipped, &sequence->entry.node);
    else
        queue->blocked = sequence;
}

static void unblock(struct run_queue *queue)
{
    if (queue->blocked->status == SEQUENCE_WAITING)
        fair_queue_add(queue->blocked->parent->flow, &queue->blocked->entry);
    queue->blocked = NULL;
    queue->blocked_goes_first = false;
    while (queue->skipped.first) {
        struct sequence *sequence = OWNER_OF(queue->skipped.first, struct sequence, entry.node);
        waiting_remove(queue, sequence);
        waiting_add(queue, sequence);
    }
    for (uint32_t i = 0; i < queue->running_count; i++)
        queue->running[i]->is_backfilled = false;
}

static uint32_t small_flow_size(const struct run_queue *queue)
{
    return MAX(queue->limits->step.max_batch / SMALL_FLOW_ONE_IN, 1);
}

/* A negative priority lets a flow take more than a fair share of its tenant's slots. */
static void flow_join(struct run_queue *queue, struct request_state *state)
{
    state->queue = queue;
    queue->unfinished += state->unfinished;
    state->flow = share_join(&queue->table->shares, &queue->waiting, state->request->list->owner);
    state->flow->sequences_added += state->unfinished;
    if (state->flow->sequences_added > small_flow_size(queue) &&
        state->request->params.priority >= 0)
        share_count_load(state->flow);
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
    if (from->blocked && from->blocked->parent == state)
        unblock(from);
    for (struct sequence *each = state->sequences; each < end; each++) {
        if (each->status == SEQUENCE_WAITING)
            waiting_remove(from, each);
    }
    from->unfinished -= state->unfinished;
    share_leave(&from->table->shares, state->flow);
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
    if (sequence->entry.due_ns != other->entry.due_ns)
        return sequence->entry.due_ns < other->entry.due_ns;
    return sequence->entry.node.key.minor < other->entry.node.key.minor;
}

bool run_queue_assign_slot(struct run_queue *queue, struct sequence *sequence)
{
    if (!sequence_restore_history(sequence))
        return false;
    sequence->is_backfilled = false;
    if (sequence != queue->blocked) {
        sequence->entry.due_ns = share_due_ns(sequence->parent->flow);
        sequence->is_backfilled = queue->blocked && is_older(queue->blocked, sequence);
    }
    waiting_remove(queue, sequence);
    share_count_running(sequence->parent->flow, 1);
    sequence->status = SEQUENCE_RUNNING;
    sequence->slot = queue->free_slots[--queue->free_slot_count];
    queue->in_slot[sequence->slot] = sequence;

    uint32_t at = queue->running_count++;
    for (; at > 0 && is_older(sequence, queue->running[at - 1]); at--)
        queue->running[at] = queue->running[at - 1];
    queue->running[at] = sequence;
    return true;
}

/* A flow's turn is one prompt, or as many of that prompt's choices as a small flow may have. */
void run_queue_admit(struct run_queue *queue, struct sequence *sequence)
{
    struct request_state *parent = sequence->parent;
    uint64_t now_ns = queue->table->now_ns;
    uint32_t choices_begun = sequence->choice + 1;
    bool ends_turn =
        choices_begun == parent->choices || choices_begun % small_flow_size(queue) == 0;
    if (ends_turn && parent->flow->counts_load && !sequence->entry.is_resuming)
        share_take_turn(parent->flow, now_ns);
    share_take_turn(parent->flow->parent, now_ns);
    sequence->entry.is_resuming = true;
    request_state_start_timeout(parent, now_ns);
    sequence_start_drafter(sequence);
    if (sequence == queue->blocked)
        unblock(queue);
}

static void running_remove(struct run_queue *queue, const struct sequence *sequence)
{
    share_count_running(sequence->parent->flow, -1);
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
    sequence->max_planned = MAX(sequence->max_planned, sequence->planned);
    sequence->planned = 0;
    sequence->committed = 0;
    sequence->counts_loaded = false;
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
    if (queue->blocked)
        unblock(queue);
    for (struct sequence *sequence; (sequence = run_queue_newest_running(queue));) {
        sequence->resume_reason = RESUME_RANK_LOST;
        run_queue_return_to_waiting(queue, sequence);
    }
    for (struct sequence *each = queue->finished; each; each = each->next_finished) {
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

void run_queue_finish(struct sequence *sequence)
{
    struct request_state *parent = sequence->parent;
    struct run_queue *queue = parent->queue;
    if (sequence->status >= SEQUENCE_FINISHED)
        return;
    if (sequence == queue->blocked)
        unblock(queue);
    if (sequence->status == SEQUENCE_WAITING)
        waiting_remove(queue, sequence);
    else if (sequence->status == SEQUENCE_RUNNING)
        running_remove(queue, sequence);
    queue->unfinished--;
    if (--parent->unfinished == 0) {
        share_leave(&queue->table->shares, parent->flow);
        request_table_end(parent);
    }

    sequence->status = SEQUENCE_FINISHED;
    if (sequence->slot == SLOT_NONE && sequence->swap.tokens == 0) {
        run_queue_free_sequence(sequence);
    } else {
        sequence->next_finished = queue->finished;
        queue->finished = sequence;
    }
}

void run_queue_fail(struct request_state *state, const struct error *error)
{
    if (state->unfinished > 0)
        state->error = error;
    for (uint32_t choice = 0; choice < state->choices; choice++)
        run_queue_finish(&state->sequences[choice]);
}

void run_queue_fail_with_copy(struct request_state *state, const struct error *error)
{
    if (state->unfinished == 0)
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
    sequence->mask = NULL;
    sequence->draft_count = 0;
}

void run_queue_free_sequence(struct sequence *sequence)
{
    sequence_free_history(sequence);
    sequence->status = SEQUENCE_FREED;
    request_state_unref(sequence->parent);
}
