/* Every change of a sequence's state. */
#include "actors/scheduler/run_queue.h"

#include <string.h>

#include "actors/scheduler/history.h"
#include "runtime/allocator.h"
#include "runtime/clock.h"
#include "runtime/integer.h"

enum {
    /* A flow of up to this part of max_batch is small. Its sequences run side by side, as they
     * share their prompt's KV, and the queue does not weigh them. */
    SMALL_FLOW_ONE_IN = 8,
};

bool request_table_init(struct request_table *request_table, struct arena *arena,
                        const struct limits *limits)
{
    *request_table = (struct request_table){.allocator = arena->allocator, .limits = limits};
    request_table->requests = arena_new(arena, limits->max_queue, sizeof *request_table->requests);
    return request_table->requests &&
           share_table_init(&request_table->shares, arena, limits->max_queue);
}

struct request_state *request_table_find(const struct request_table *request_table, troupe_id id)
{
    struct request_state *request_state =
        request_table->requests[limits_request_index(request_table->limits, id)];
    return request_state && request_state->request->id == id ? request_state : NULL;
}

static void request_state_drop(const struct request_table *request_table,
                               struct request_state *request_state)
{
    if (--request_state->holders == 0)
        allocator_free(request_table->allocator, request_state);
}

void request_table_close(struct request_table *request_table, struct request_state *request_state)
{
    request_table
        ->requests[limits_request_index(request_table->limits, request_state->request->id)] = NULL;
    request_state->request = NULL;
    request_state_drop(request_table, request_state);
}

bool run_queue_init(struct run_queue *run_queue, struct arena *arena,
                    struct request_table *request_table)
{
    uint32_t slots = request_table->limits->step.max_batch;
    *run_queue = (struct run_queue){.request_table = request_table};
    run_queue->running = arena_new(arena, slots, sizeof *run_queue->running);
    run_queue->in_slot = arena_new(arena, slots, sizeof *run_queue->in_slot);
    run_queue->free_slots = arena_new(arena, slots, sizeof *run_queue->free_slots);
    if (arena->failed)
        return false;
    while (slots > 0)
        run_queue->free_slots[run_queue->free_slot_count++] = --slots;
    return true;
}

void run_queue_free(struct run_queue *run_queue)
{
    while (run_queue->leaving) {
        struct sequence *sequence = run_queue->leaving;
        run_queue->leaving = sequence->next_finished;
        run_queue_forget(run_queue, sequence);
    }
}

static void sequence_wait(struct run_queue *run_queue, struct sequence *sequence)
{
    sequence->state = SEQUENCE_WAITING;
    run_queue->waiting_count++;
    if (sequence != run_queue->blocked)
        fair_queue_add(sequence->request_state->flow, &sequence->entry);
}

static void waiting_remove(struct run_queue *run_queue, struct sequence *sequence)
{
    run_queue->waiting_count--;
    if (sequence->is_skipped)
        heap_remove(&run_queue->skipped, &sequence->entry.node);
    else if (sequence != run_queue->blocked)
        fair_queue_remove(sequence->request_state->flow, &sequence->entry);
    sequence->is_skipped = false;
}

void run_queue_skip(struct run_queue *run_queue, struct sequence *sequence)
{
    fair_queue_remove(sequence->request_state->flow, &sequence->entry);
    sequence->is_skipped = run_queue->blocked != NULL;
    if (sequence->is_skipped)
        heap_insert(&run_queue->skipped, &sequence->entry.node);
    else
        run_queue->blocked = sequence;
}

static void run_queue_unblock(struct run_queue *run_queue)
{
    if (run_queue->blocked->state == SEQUENCE_WAITING)
        fair_queue_add(run_queue->blocked->request_state->flow, &run_queue->blocked->entry);
    run_queue->blocked = NULL;
    run_queue->blocked_goes_first = false;
    while (run_queue->skipped.first) {
        struct sequence *sequence = OWNER_OF(run_queue->skipped.first, struct sequence, entry.node);
        waiting_remove(run_queue, sequence);
        sequence_wait(run_queue, sequence);
    }
    for (uint32_t i = 0; i < run_queue->running_count; i++)
        run_queue->running[i]->is_backfilled = false;
}

static uint32_t small_flow_size(const struct request_table *request_table)
{
    return MAX(request_table->limits->step.max_batch / SMALL_FLOW_ONE_IN, 1);
}

/* A negative priority lets a flow take more than a fair share of its tenant's slots. */
static void flow_join(struct run_queue *run_queue, struct request_state *request_state)
{
    request_state->run_queue = run_queue;
    run_queue->live += request_state->live;
    request_state->flow = share_join(&run_queue->request_table->shares, &run_queue->waiting,
                                     request_state->request->list->owner);
    request_state->flow->sequences_added += request_state->live;
    if (request_state->flow->sequences_added > small_flow_size(run_queue->request_table) &&
        request_state->request->params.priority >= 0)
        share_count_load(request_state->flow);
}

static void deadline_start(struct request_table *request_table, struct request_state *request_state,
                           uint64_t from_ns)
{
    if (!request_state->request->params.timeout_ms || request_state->has_deadline)
        return;
    request_state->has_deadline = true;
    request_state->deadline.key.major = request_deadline_ns(request_state->request, from_ns);
    heap_insert(&request_table->deadlines, &request_state->deadline);
}

/* With the cache off, the prompt is still offered to the request's own later choices. */
static uint32_t tokens_shareable(const struct limits *limits, const struct request *request)
{
    if (limits->prefix_cache)
        return UINT32_MAX;
    return request->params.choices > 1 ? (uint32_t)request_prompt_count(request) : 0;
}

struct request_state *run_queue_add(struct run_queue *run_queue, struct request *request)
{
    struct request_table *request_table = run_queue->request_table;
    const troupe_request *params = &request->params;
    struct request_state *request_state =
        allocator_new(request_table->allocator, 1,
                      sizeof *request_state + params->choices * sizeof *request_state->sequences);
    if (!request_state)
        return NULL;
    uint32_t prompt_count = (uint32_t)request_prompt_count(request);
    *request_state = (struct request_state){
        .request = request,
        .tenant = request->list->owner.tenant,
        .prompt_count = prompt_count,
        .limit = prompt_count +
                 MIN(params->max_tokens, request_table->limits->step.max_context - prompt_count),
        .scored = params->prompt_logprobs ? 0 : prompt_count - 1,
        .shareable = tokens_shareable(request_table->limits, request),
        .has_grammar = request->grammar != NULL,
        .choices = params->choices,
        .live = params->choices,
        .holders = params->choices + 1,
    };
    flow_join(run_queue, request_state);
    int64_t delay_ns = request_delay_ns(request);
    for (uint32_t choice = 0; choice < request_state->choices; choice++) {
        request_state->sequences[choice] = (struct sequence){
            .request_state = request_state,
            .choice = choice,
            .state = SEQUENCE_AWAITING_PROMPT,
            .entry = {.node.key.minor = request_table->sequences_added++,
                      .due_ns = (int64_t)request->arrival_ns + delay_ns,
                      .delay_ns = delay_ns},
            .length = prompt_count,
            .slot = SLOT_NONE,
        };
        if (choice == 0)
            sequence_wait(run_queue, &request_state->sequences[choice]);
    }
    if (!params->timeout_from_start)
        deadline_start(request_table, request_state, request->list->opened_ns);
    request_table->requests[limits_request_index(request_table->limits, request->id)] =
        request_state;
    return request_state;
}

bool request_state_can_move(const struct request_state *request_state)
{
    for (const struct sequence *each = request_state->sequences;
         each < request_state->sequences + request_state->choices; each++) {
        if (each->state != SEQUENCE_FREED && (each->slot != SLOT_NONE || each->swap.tokens > 0))
            return false;
    }
    return true;
}

void run_queue_adopt(struct run_queue *run_queue, struct request_state *request_state)
{
    struct sequence *end = request_state->sequences + request_state->choices;
    if (request_state->run_queue->blocked &&
        request_state->run_queue->blocked->request_state == request_state)
        run_queue_unblock(request_state->run_queue);
    for (struct sequence *each = request_state->sequences; each < end; each++) {
        if (each->state == SEQUENCE_WAITING)
            waiting_remove(request_state->run_queue, each);
    }
    request_state->run_queue->live -= request_state->live;
    share_leave(&run_queue->request_table->shares, request_state->flow);
    flow_join(run_queue, request_state);
    for (struct sequence *each = request_state->sequences; each < end; each++) {
        if (each->state == SEQUENCE_WAITING)
            sequence_wait(run_queue, each);
    }
}

static bool is_older(const struct sequence *sequence, const struct sequence *other)
{
    if (sequence->entry.due_ns != other->entry.due_ns)
        return sequence->entry.due_ns < other->entry.due_ns;
    return sequence->entry.node.key.minor < other->entry.node.key.minor;
}

bool run_queue_assign_slot(struct run_queue *run_queue, struct sequence *sequence)
{
    if (!history_restore(sequence))
        return false;
    sequence->is_backfilled = false;
    if (sequence != run_queue->blocked) {
        sequence->entry.due_ns = share_due_ns(sequence->request_state->flow);
        sequence->is_backfilled = run_queue->blocked && is_older(run_queue->blocked, sequence);
    }
    waiting_remove(run_queue, sequence);
    share_count_running(sequence->request_state->flow, 1);
    sequence->state = SEQUENCE_RUNNING;
    sequence->slot = run_queue->free_slots[--run_queue->free_slot_count];
    run_queue->in_slot[sequence->slot] = sequence;

    uint32_t at = run_queue->running_count++;
    for (; at > 0 && is_older(sequence, run_queue->running[at - 1]); at--)
        run_queue->running[at] = run_queue->running[at - 1];
    run_queue->running[at] = sequence;
    return true;
}

/* A flow's turn is one prompt, or as many of its choices as a small flow may have. */
void run_queue_admit(struct run_queue *run_queue, struct sequence *sequence)
{
    struct request_table *request_table = run_queue->request_table;
    struct request_state *request_state = sequence->request_state;
    uint32_t choices_begun = sequence->choice + 1;
    bool ends_turn = choices_begun == request_state->choices ||
                     choices_begun % small_flow_size(request_table) == 0;
    if (ends_turn && request_state->flow->counts_load && !sequence->entry.is_resuming)
        share_take_turn(request_state->flow, request_table->now_ns);
    share_take_turn(request_state->flow->parent, request_table->now_ns);
    sequence->entry.is_resuming = true;
    deadline_start(request_table, request_state, request_table->now_ns);
    history_index(sequence);
    if (sequence == run_queue->blocked)
        run_queue_unblock(run_queue);
}

uint64_t run_queue_time_first_waiting(struct run_queue *run_queue)
{
    const struct sequence *first = run_queue_first_waiting(run_queue);
    if (!first)
        return CLOCK_NEVER;
    deadline_start(run_queue->request_table, first->request_state,
                   run_queue->request_table->now_ns);
    return first->request_state->has_deadline ? (uint64_t)first->request_state->deadline.key.major
                                              : CLOCK_NEVER;
}

static void running_remove(struct run_queue *run_queue, const struct sequence *sequence)
{
    share_count_running(sequence->request_state->flow, -1);
    uint32_t at = --run_queue->running_count;
    while (run_queue->running[at] != sequence)
        at--;
    memmove(run_queue->running + at, run_queue->running + at + 1,
            (run_queue->running_count - at) * sizeof *run_queue->running);
}

void run_queue_free_slot(struct run_queue *run_queue, struct sequence *sequence)
{
    run_queue->in_slot[sequence->slot] = NULL;
    run_queue->free_slots[run_queue->free_slot_count++] = sequence->slot;
    sequence->slot = SLOT_NONE;
    sequence->mask = NULL;
    sequence->draft_count = 0;
}

void run_queue_return_to_waiting(struct run_queue *run_queue, struct sequence *sequence)
{
    running_remove(run_queue, sequence);
    run_queue_free_slot(run_queue, sequence);
    sequence->furthest = MAX(sequence->furthest, sequence->planned);
    sequence->planned = 0;
    sequence->committed = 0;
    sequence->counts_loaded = false;
    history_shrink(sequence);
    sequence_wait(run_queue, sequence);
}

void run_queue_free_followers(struct run_queue *run_queue, struct request_state *request_state)
{
    for (uint32_t choice = 1; choice < request_state->choices; choice++) {
        if (request_state->sequences[choice].state == SEQUENCE_AWAITING_PROMPT)
            sequence_wait(run_queue, &request_state->sequences[choice]);
    }
}

void run_queue_forget(struct run_queue *run_queue, struct sequence *sequence)
{
    history_free(sequence);
    sequence->state = SEQUENCE_FREED;
    request_state_drop(run_queue->request_table, sequence->request_state);
}

void sequence_leave_grammar_actor(struct sequence *sequence)
{
    sequence->is_with_grammar_actor = false;
    sequence->request_state->masks_out--;
    if (sequence->state == SEQUENCE_FREED)
        history_free(sequence);
    else if (sequence->state == SEQUENCE_WAITING)
        history_shrink(sequence);
}

void run_queue_lose_kv(struct run_queue *run_queue)
{
    if (run_queue->blocked)
        run_queue_unblock(run_queue);
    for (struct sequence *sequence; (sequence = run_queue_last_running(run_queue));) {
        sequence->has_lost_kv = true;
        run_queue_return_to_waiting(run_queue, sequence);
    }
    for (struct sequence *sequence = run_queue->leaving; sequence;
         sequence = sequence->next_finished) {
        if (sequence->slot != SLOT_NONE)
            run_queue_free_slot(run_queue, sequence);
    }
    run_queue_free(run_queue);
    for (uint32_t place = 0; place < run_queue->request_table->limits->max_queue; place++) {
        struct request_state *request_state = run_queue->request_table->requests[place];
        for (uint32_t choice = 0; request_state && request_state->run_queue == run_queue &&
                                  choice < request_state->choices;
             choice++)
            request_state->sequences[choice].swap.tokens = 0;
    }
}

static void request_state_end(struct request_table *request_table,
                              struct request_state *request_state)
{
    if (request_state->has_deadline)
        heap_remove(&request_table->deadlines, &request_state->deadline);
    share_leave(&request_table->shares, request_state->flow);
    request_state->next_ended = request_table->ended;
    request_table->ended = request_state;
}

void sequence_end(struct sequence *sequence)
{
    struct run_queue *run_queue = sequence->request_state->run_queue;
    if (sequence->state >= SEQUENCE_FINISHED)
        return;
    if (sequence == run_queue->blocked)
        run_queue_unblock(run_queue);
    if (sequence->state == SEQUENCE_WAITING)
        waiting_remove(run_queue, sequence);
    else if (sequence->state == SEQUENCE_RUNNING)
        running_remove(run_queue, sequence);
    run_queue->live--;
    if (--sequence->request_state->live == 0)
        request_state_end(run_queue->request_table, sequence->request_state);

    sequence->state = SEQUENCE_FINISHED;
    if (sequence->slot == SLOT_NONE && sequence->swap.tokens == 0) {
        run_queue_forget(run_queue, sequence);
    } else {
        sequence->next_finished = run_queue->leaving;
        run_queue->leaving = sequence;
    }
}

void request_state_fail(struct request_state *request_state, const struct error *error)
{
    if (request_state->live > 0)
        request_state->error = error;
    for (uint32_t choice = 0; choice < request_state->choices; choice++)
        sequence_end(&request_state->sequences[choice]);
}
