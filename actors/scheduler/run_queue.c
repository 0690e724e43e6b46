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

bool docket_init(struct docket *docket, struct arena *arena, const struct limits *limits)
{
    *docket = (struct docket){.allocator = arena->allocator, .limits = limits};
    docket->jobs = arena_new(arena, limits->max_queue, sizeof *docket->jobs);
    return docket->jobs && share_table_init(&docket->shares, arena, limits->max_queue);
}

struct job *docket_find(const struct docket *docket, troupe_id id)
{
    struct job *job = docket->jobs[limits_place_of(docket->limits, id)];
    return job && job->request->id == id ? job : NULL;
}

static void job_drop(const struct docket *docket, struct job *job)
{
    if (--job->holders == 0)
        allocator_free(docket->allocator, job);
}

void docket_close(struct docket *docket, struct job *job)
{
    docket->jobs[limits_place_of(docket->limits, job->request->id)] = NULL;
    job->request = NULL;
    job_drop(docket, job);
}

bool roster_init(struct roster *roster, struct arena *arena, struct docket *docket)
{
    uint32_t slots = docket->limits->step.max_batch;
    *roster = (struct roster){.docket = docket};
    roster->running = arena_new(arena, slots, sizeof *roster->running);
    roster->in_slot = arena_new(arena, slots, sizeof *roster->in_slot);
    roster->free_slots = arena_new(arena, slots, sizeof *roster->free_slots);
    if (arena->failed)
        return false;
    while (slots > 0)
        roster->free_slots[roster->free_slot_count++] = --slots;
    return true;
}

void roster_free(struct roster *roster)
{
    while (roster->leaving) {
        struct sequence *sequence = roster->leaving;
        roster->leaving = sequence->next_leaving;
        roster_forget(roster, sequence);
    }
}

static void sequence_wait(struct roster *roster, struct sequence *sequence)
{
    sequence->state = SEQUENCE_WAITING;
    roster->waiting_count++;
    if (sequence != roster->blocked)
        fair_queue_add(sequence->job->flow, &sequence->entry);
}

static void waiting_remove(struct roster *roster, struct sequence *sequence)
{
    roster->waiting_count--;
    if (sequence->is_set_aside)
        heap_remove(&roster->set_aside, &sequence->entry.node);
    else if (sequence != roster->blocked)
        fair_queue_remove(sequence->job->flow, &sequence->entry);
    sequence->is_set_aside = false;
}

void roster_set_aside(struct roster *roster, struct sequence *sequence)
{
    fair_queue_remove(sequence->job->flow, &sequence->entry);
    sequence->is_set_aside = roster->blocked != NULL;
    if (sequence->is_set_aside)
        heap_insert(&roster->set_aside, &sequence->entry.node);
    else
        roster->blocked = sequence;
}

static void roster_unblock(struct roster *roster)
{
    if (roster->blocked->state == SEQUENCE_WAITING)
        fair_queue_add(roster->blocked->job->flow, &roster->blocked->entry);
    roster->blocked = NULL;
    roster->blocked_goes_first = false;
    while (roster->set_aside.first) {
        struct sequence *sequence = OWNER_OF(roster->set_aside.first, struct sequence, entry.node);
        waiting_remove(roster, sequence);
        sequence_wait(roster, sequence);
    }
    for (uint32_t i = 0; i < roster->running_count; i++)
        roster->running[i]->has_passed = false;
}

static uint32_t small_flow_size(const struct docket *docket)
{
    return MAX(docket->limits->step.max_batch / SMALL_FLOW_ONE_IN, 1);
}

/* A negative priority lets a flow take more than a fair share of its tenant's slots. */
static void flow_join(struct roster *roster, struct job *job)
{
    job->roster = roster;
    roster->live += job->live;
    job->flow = share_join(&roster->docket->shares, &roster->waiting, job->request->list->owner);
    job->flow->sequences_added += job->live;
    if (job->flow->sequences_added > small_flow_size(roster->docket) &&
        job->request->asked.priority >= 0)
        share_weigh(job->flow);
}

static void deadline_start(struct docket *docket, struct job *job, uint64_t from_ns)
{
    if (!job->request->asked.timeout_ms || job->has_deadline)
        return;
    job->has_deadline = true;
    job->deadline.key.major = request_deadline_ns(job->request, from_ns);
    heap_insert(&docket->deadlines, &job->deadline);
}

/* With the cache off, the prompt is still offered to the request's own later choices. */
static uint32_t tokens_shareable(const struct limits *limits, const struct request *request)
{
    if (limits->prefix_cache)
        return UINT32_MAX;
    return request->asked.choices > 1 ? (uint32_t)request_prompt_count(request) : 0;
}

struct job *roster_add(struct roster *roster, struct request *request)
{
    struct docket *docket = roster->docket;
    const troupe_request *asked = &request->asked;
    struct job *job =
        allocator_new(docket->allocator, 1, sizeof *job + asked->choices * sizeof *job->sequences);
    if (!job)
        return NULL;
    uint32_t prompt_count = (uint32_t)request_prompt_count(request);
    *job = (struct job){
        .request = request,
        .tenant = request->list->owner.tenant,
        .prompt_count = prompt_count,
        .limit =
            prompt_count + MIN(asked->max_tokens, docket->limits->step.max_context - prompt_count),
        .scored = asked->prompt_logprobs ? 0 : prompt_count - 1,
        .shareable = tokens_shareable(docket->limits, request),
        .has_grammar = request->grammar != NULL,
        .choices = asked->choices,
        .live = asked->choices,
        .holders = asked->choices + 1,
    };
    flow_join(roster, job);
    int64_t delay_ns = request_delay_ns(request);
    for (uint32_t choice = 0; choice < job->choices; choice++) {
        job->sequences[choice] = (struct sequence){
            .job = job,
            .choice = choice,
            .state = SEQUENCE_FOLLOWING,
            .entry = {.node.key.minor = docket->sequences_added++,
                      .due_ns = (int64_t)request->arrival_ns + delay_ns,
                      .delay_ns = delay_ns},
            .length = prompt_count,
            .slot = SLOT_NONE,
        };
        if (choice == 0)
            sequence_wait(roster, &job->sequences[choice]);
    }
    if (!asked->timeout_from_start)
        deadline_start(docket, job, request->list->opened_ns);
    docket->jobs[limits_place_of(docket->limits, request->id)] = job;
    return job;
}

bool job_can_move(const struct job *job)
{
    for (const struct sequence *each = job->sequences; each < job->sequences + job->choices;
         each++) {
        if (each->state != SEQUENCE_GONE && (each->slot != SLOT_NONE || each->swap.tokens > 0))
            return false;
    }
    return true;
}

void roster_adopt(struct roster *roster, struct job *job)
{
    struct sequence *end = job->sequences + job->choices;
    if (job->roster->blocked && job->roster->blocked->job == job)
        roster_unblock(job->roster);
    for (struct sequence *each = job->sequences; each < end; each++) {
        if (each->state == SEQUENCE_WAITING)
            waiting_remove(job->roster, each);
    }
    job->roster->live -= job->live;
    share_leave(&roster->docket->shares, job->flow);
    flow_join(roster, job);
    for (struct sequence *each = job->sequences; each < end; each++) {
        if (each->state == SEQUENCE_WAITING)
            sequence_wait(roster, each);
    }
}

static bool is_senior(const struct sequence *sequence, const struct sequence *other)
{
    if (sequence->entry.due_ns != other->entry.due_ns)
        return sequence->entry.due_ns < other->entry.due_ns;
    return sequence->entry.node.key.minor < other->entry.node.key.minor;
}

bool roster_seat(struct roster *roster, struct sequence *sequence)
{
    if (!history_restore(sequence))
        return false;
    sequence->has_passed = false;
    if (sequence != roster->blocked) {
        sequence->entry.due_ns = share_due_ns(sequence->job->flow);
        sequence->has_passed = roster->blocked && is_senior(roster->blocked, sequence);
    }
    waiting_remove(roster, sequence);
    share_count_running(sequence->job->flow, 1);
    sequence->state = SEQUENCE_RUNNING;
    sequence->slot = roster->free_slots[--roster->free_slot_count];
    roster->in_slot[sequence->slot] = sequence;

    uint32_t at = roster->running_count++;
    for (; at > 0 && is_senior(sequence, roster->running[at - 1]); at--)
        roster->running[at] = roster->running[at - 1];
    roster->running[at] = sequence;
    return true;
}

/* A flow's turn is one prompt, or as many of its choices as a small flow may have. */
void roster_admit(struct roster *roster, struct sequence *sequence)
{
    struct docket *docket = roster->docket;
    struct job *job = sequence->job;
    uint32_t choices_begun = sequence->choice + 1;
    bool ends_turn = choices_begun == job->choices || choices_begun % small_flow_size(docket) == 0;
    if (ends_turn && job->flow->is_weighed && !sequence->entry.is_resuming)
        share_take_turn(job->flow, docket->now_ns);
    share_take_turn(job->flow->parent, docket->now_ns);
    sequence->entry.is_resuming = true;
    deadline_start(docket, job, docket->now_ns);
    history_index(sequence);
    if (sequence == roster->blocked)
        roster_unblock(roster);
}

uint64_t roster_time_first_waiting(struct roster *roster)
{
    const struct sequence *first = roster_first_waiting(roster);
    if (!first)
        return CLOCK_NEVER;
    deadline_start(roster->docket, first->job, roster->docket->now_ns);
    return first->job->has_deadline ? (uint64_t)first->job->deadline.key.major : CLOCK_NEVER;
}

static void running_remove(struct roster *roster, const struct sequence *sequence)
{
    share_count_running(sequence->job->flow, -1);
    uint32_t at = --roster->running_count;
    while (roster->running[at] != sequence)
        at--;
    memmove(roster->running + at, roster->running + at + 1,
            (roster->running_count - at) * sizeof *roster->running);
}

void roster_vacate(struct roster *roster, struct sequence *sequence)
{
    roster->in_slot[sequence->slot] = NULL;
    roster->free_slots[roster->free_slot_count++] = sequence->slot;
    sequence->slot = SLOT_NONE;
    sequence->mask = NULL;
    sequence->draft_count = 0;
}

void roster_unseat(struct roster *roster, struct sequence *sequence)
{
    running_remove(roster, sequence);
    roster_vacate(roster, sequence);
    sequence->furthest = MAX(sequence->furthest, sequence->planned);
    sequence->planned = 0;
    sequence->committed = 0;
    sequence->counts_loaded = false;
    history_shrink(sequence);
    sequence_wait(roster, sequence);
}

void roster_free_followers(struct roster *roster, struct job *job)
{
    for (uint32_t choice = 1; choice < job->choices; choice++) {
        if (job->sequences[choice].state == SEQUENCE_FOLLOWING)
            sequence_wait(roster, &job->sequences[choice]);
    }
}

void roster_forget(struct roster *roster, struct sequence *sequence)
{
    history_free(sequence);
    sequence->state = SEQUENCE_GONE;
    job_drop(roster->docket, sequence->job);
}

void sequence_leave_masker(struct sequence *sequence)
{
    sequence->is_with_masker = false;
    sequence->job->masks_out--;
    if (sequence->state == SEQUENCE_GONE)
        history_free(sequence);
    else if (sequence->state == SEQUENCE_WAITING)
        history_shrink(sequence);
}

void roster_lose_kv(struct roster *roster)
{
    if (roster->blocked)
        roster_unblock(roster);
    for (struct sequence *sequence; (sequence = roster_last_running(roster));) {
        sequence->has_lost_kv = true;
        roster_unseat(roster, sequence);
    }
    for (struct sequence *sequence = roster->leaving; sequence; sequence = sequence->next_leaving) {
        if (sequence->slot != SLOT_NONE)
            roster_vacate(roster, sequence);
    }
    roster_free(roster);
    for (uint32_t place = 0; place < roster->docket->limits->max_queue; place++) {
        struct job *job = roster->docket->jobs[place];
        for (uint32_t choice = 0; job && job->roster == roster && choice < job->choices; choice++)
            job->sequences[choice].swap.tokens = 0;
    }
}

static void job_end(struct docket *docket, struct job *job)
{
    if (job->has_deadline)
        heap_remove(&docket->deadlines, &job->deadline);
    share_leave(&docket->shares, job->flow);
    job->next_ended = docket->ended;
    docket->ended = job;
}

void sequence_end(struct sequence *sequence)
{
    struct roster *roster = sequence->job->roster;
    if (sequence->state >= SEQUENCE_LEAVING)
        return;
    if (sequence == roster->blocked)
        roster_unblock(roster);
    if (sequence->state == SEQUENCE_WAITING)
        waiting_remove(roster, sequence);
    else if (sequence->state == SEQUENCE_RUNNING)
        running_remove(roster, sequence);
    roster->live--;
    if (--sequence->job->live == 0)
        job_end(roster->docket, sequence->job);

    sequence->state = SEQUENCE_LEAVING;
    if (sequence->slot == SLOT_NONE && sequence->swap.tokens == 0) {
        roster_forget(roster, sequence);
    } else {
        sequence->next_leaving = roster->leaving;
        roster->leaving = sequence;
    }
}

void job_fail(struct job *job, const struct error *error)
{
    if (job->live > 0)
        job->error = error;
    for (uint32_t choice = 0; choice < job->choices; choice++)
        sequence_end(&job->sequences[choice]);
}
