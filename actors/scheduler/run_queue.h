/* The waiting, running and ended sequences of one replica.
 *
 * Sequences wait in a fair queue. A sequence is "older" than another if its virtual arrival is
 * earlier (fair_queue.h). The oldest running sequence is never preempted so that another can
 * grow, and every sequence becomes the oldest in time. */
#pragma once

#include "actors/scheduler/request_table.h"

struct run_queue {
    struct request_table *table;
    const struct limits *limits;
    struct cache_layout layout;
    uint32_t live_sequences;  /* those that have not ended */
    struct fair_node waiting; /* the root of the fair queue */
    uint32_t waiting_count;

    /* Waiting sequences that are out of the fair queue; see backfill.h. */
    struct sequence *stalled_head; /* a long sequence that was next, but did not fit */
    bool stalled_head_goes_first;  /* in the next block batch */
    struct heap deferred;          /* those that may not be admitted ahead of the stalled head */

    struct sequence **running; /* oldest first */
    uint32_t running_count;
    struct sequence **in_slot;
    uint32_t *free_slots;
    uint32_t free_slot_count;
    struct sequence *ended; /* those that still hold a slot or swap */

    /* See crash_isolation.h. */
    uint32_t crashes_since_last_step;
    uint64_t last_isolated_tenant; /* of the last isolated sequence that was in a crash */
};

bool run_queue_init(struct run_queue *queue, struct arena *arena, struct request_table *table);
/* Frees the ended sequences. */
void run_queue_free(struct run_queue *queue);

static inline struct sequence *run_queue_first_waiting(const struct run_queue *queue)
{
    if (queue->stalled_head_goes_first && queue->stalled_head->status == SEQUENCE_WAITING)
        return queue->stalled_head;
    struct fair_entry *first = queue->waiting.first;
    return first ? OWNER_OF(first, struct sequence, entry) : NULL;
}

static inline struct sequence *run_queue_newest_running(const struct run_queue *queue)
{
    return queue->running_count ? queue->running[queue->running_count - 1] : NULL;
}

/* ---- Waiting ---- */

/* For a new request. Its first choice starts to wait. */
void run_queue_add(struct run_queue *queue, struct request_state *state);
/* Lets a request's later choices wait too, once the first has computed the prompt. */
void run_queue_add_later_choices(struct run_queue *queue, struct request_state *state);
/* A request can move to another replica while none of its sequences holds a slot or swap. */
bool run_queue_can_move(const struct request_state *state);
void run_queue_move(struct request_state *state, struct run_queue *to);
/* Takes a waiting sequence out of the fair queue. The first such sequence becomes the stalled head,
 * and later ones are deferred. All return to the fair queue when the stalled head is admitted or
 * ends. */
void run_queue_defer(struct run_queue *queue, struct sequence *sequence);
/* For a replica that is lost: starts the timeout of the request that would run next, and returns
 * its deadline. */
uint64_t run_queue_start_next_timeout(struct run_queue *queue);

/* ---- Running ---- */

/* Makes a waiting sequence run, pending the KV manager's reply. False if memory ran out. */
bool run_queue_assign_slot(struct run_queue *queue, struct sequence *sequence);
/* For a sequence that was assigned a slot, once the KV manager has given it blocks. */
void run_queue_confirm_admission(struct run_queue *queue, struct sequence *sequence);
/* Makes a running sequence wait again. It must hold no blocks, and be in no step. */
void run_queue_return_to_waiting(struct run_queue *queue, struct sequence *sequence);
/* For a lost rank: every running sequence waits again, and no sequence has a slot or swap. No step
 * may be in flight. */
void run_queue_lose_kv(struct run_queue *queue);

/* ---- Ending ---- */

/* These three do nothing to a sequence that has already ended. */
void run_queue_end(struct sequence *sequence);
void run_queue_fail(struct request_state *state, const struct error *error);
/* For an error that will not outlive the request. */
void run_queue_fail_with_copy(struct request_state *state, const struct error *error);
/* An ended sequence frees its slot when RESERVE is sent, and is freed itself at the reply. */
void run_queue_free_slot(struct run_queue *queue, struct sequence *sequence);
void run_queue_free_sequence(struct sequence *sequence);
