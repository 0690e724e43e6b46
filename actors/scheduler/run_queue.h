/* The scheduler's books: one request table of every request, and for each replica a run queue of
 * who is waiting, running and leaving there. They know nothing of rings.
 *
 *   FOLLOWING --> WAITING <--> RUNNING
 *        \___________\____________\____> LEAVING --> GONE
 *
 * Sequences wait in a fair queue. Seniority is the time that a sequence was due there, and is fixed
 * once it has been admitted. The most senior running sequence always advances, and every sequence
 * becomes the most senior in time. */
#pragma once

#include "actors/protocol.h"
#include "actors/scheduler/policy/fair_queue.h"
#include "actors/scheduler/policy/ngram_drafter.h"

#define SLOT_NONE UINT32_MAX

enum sequence_state {
    SEQUENCE_AWAITING_PROMPT, /* a later choice, until the first has put their prompt in the cache
                               */
    SEQUENCE_WAITING,         /* new or preempted; it holds no device blocks */
    SEQUENCE_RUNNING,  /* it has a slot, and blocks for all of its history unless it is long */
    SEQUENCE_FINISHED, /* ended, but its slot or swap is still to be given back */
    SEQUENCE_FREED,
};

/* Token history is the truth, and KV a cache of it.
 * Always: committed <= planned <= length + draws_in_flight <= the request's limit. */
struct sequence {
    struct request_state *request_state;
    uint32_t choice;
    enum sequence_state state;
    struct fair_entry entry; /* its seniority, and its place while it waits */
    struct sequence *next_finished;

    bool is_skipped;    /* it waits behind the blocked sequence */
    bool is_backfilled; /* it was admitted ahead of the blocked sequence, and is its junior */
    bool is_long;       /* when it was last admitted */

    int32_t *history; /* append-only; NULL while it waits, unless the grammar actor has it */
    int32_t *output;  /* in place of the history: the tokens after the prompt, if it has any */
    uint32_t length;
    uint32_t planned;   /* tokens whose KV is written or under way */
    uint32_t committed; /* those known to be written, and to have given finite logits */
    uint32_t furthest;  /* the most that `planned` was before a preemption */
    uint32_t steps_in_flight;
    uint32_t draws_in_flight; /* one for each draft among them */

    uint32_t slot;
    uint32_t first_block; /* of its table in the step being planned */
    bool counts_loaded;   /* its slot has its penalty counts */
    bool was_preempted;
    bool has_lost_kv; /* to a preemption or with a rank */
    struct swap swap;
    uint32_t losses;  /* of its group, with it in flight; see suspects.h */
    uint32_t lost_at; /* the most that `planned` was at any of those */

    struct ngram_drafter *drafter; /* from its admission, unless it cannot speculate */
    uint32_t draft_count;          /* in the step being planned */

    /* With a grammar. */
    const uint32_t
        *mask; /* for its next draw, in its slot's mask request; NULL until that is known */
    struct cursor_ref cursor_ref;
    bool is_with_grammar_actor; /* which may be reading its history */
};

/* A request, as the scheduler sees it. */
struct request_state {
    struct request *request;     /* NULL once FINISH is sent */
    struct run_queue *run_queue; /* that has all of its sequences */
    struct share *flow;          /* in that run queue, while any sequence is live */
    bool was_handed_over; /* by a full replica, which happens only once, so that it cannot starve */
    uint64_t tenant;
    uint32_t prompt_count;
    uint32_t limit;     /* the longest that a history may grow */
    uint32_t scored;    /* prompt positions whose logits are planned for scoring, or need none */
    uint32_t shareable; /* how much of a history may be offered to the prefix cache */
    uint32_t cached_tokens;
    uint32_t choices;
    uint32_t live;    /* sequences that have not ended */
    uint32_t holders; /* sequences that are not gone, and the request until FINISH */
    bool has_grammar;
    uint32_t masks_out; /* the grammar actor may be reading its request, so FINISH must wait */
    const struct error *error;
    struct heap_node deadline;
    bool has_deadline; /* in the request table's heap */
    struct request_state *next_ended;
    struct sequence sequences[];
};

struct request_table {
    const troupe_allocator *allocator;
    const struct limits *limits;
    struct request_state **requests; /* by place */
    struct heap deadlines;
    struct share_table shares;
    uint64_t now_ns;             /* of the scheduler's current turn */
    struct request_state *ended; /* those with no live sequence, which are owed a FINISH */
    uint64_t sequences_added;
};

struct run_queue {
    struct request_table *request_table;
    uint32_t live;        /* sequences that have not ended */
    struct share waiting; /* the root of a fair queue */
    uint32_t waiting_count;
    /* Waiting sequences that are out of that queue: see backfill.h. */
    struct sequence *blocked;
    bool blocked_goes_first;
    struct heap skipped;

    struct sequence **running; /* seniors first */
    uint32_t running_count;
    struct sequence **in_slot;
    uint32_t *free_slots;
    uint32_t free_slot_count;
    struct sequence *leaving;
    uint32_t losses_since_landing; /* of the group, each with a step in flight */
    uint64_t blamed_tenant;        /* of the last suspect that was in flight at a loss */
};

bool request_table_init(struct request_table *request_table, struct arena *arena,
                        const struct limits *limits);
/* NULL if the request has finished, or has yet to arrive. */
struct request_state *request_table_find(const struct request_table *request_table, troupe_id id);
/* Forgets a request taken from `ended`. */
void request_table_close(struct request_table *request_table, struct request_state *request_state);

bool run_queue_init(struct run_queue *run_queue, struct arena *arena,
                    struct request_table *request_table);
/* Frees what is still leaving. Every request must have had its FINISH. */
void run_queue_free(struct run_queue *run_queue);

/* NULL if memory ran out. */
struct request_state *run_queue_add(struct run_queue *run_queue, struct request *request);
/* A request can move to another run queue while none of its sequences holds a slot or swap. */
bool request_state_can_move(const struct request_state *request_state);
void run_queue_adopt(struct run_queue *run_queue, struct request_state *request_state);

static inline uint32_t sequence_planned_length(const struct sequence *sequence)
{
    return sequence->length + sequence->draws_in_flight;
}

static inline struct sequence *run_queue_first_waiting(const struct run_queue *run_queue)
{
    if (run_queue->blocked_goes_first && run_queue->blocked->state == SEQUENCE_WAITING)
        return run_queue->blocked;
    struct fair_entry *first = run_queue->waiting.first;
    return first ? OWNER_OF(first, struct sequence, entry) : NULL;
}

static inline struct sequence *run_queue_last_running(const struct run_queue *run_queue)
{
    return run_queue->running_count ? run_queue->running[run_queue->running_count - 1] : NULL;
}

/* Waiting to running, in a free slot. False, and still waiting, if memory ran out. */
bool run_queue_assign_slot(struct run_queue *run_queue, struct sequence *sequence);
/* The KV manager has granted a seated sequence its blocks. */
void run_queue_admit(struct run_queue *run_queue, struct sequence *sequence);
/* While the ranks are away, starts the timeout of the request that would run next, and returns its
 * deadline. */
uint64_t run_queue_time_first_waiting(struct run_queue *run_queue);
/* Takes a waiting sequence out of the fair queue. The first becomes the blocked one, and all go
 * back when that is admitted or leaves. */
void run_queue_skip(struct run_queue *run_queue, struct sequence *sequence);
/* Running to waiting. It must hold no blocks and be in no step. */
void run_queue_return_to_waiting(struct run_queue *run_queue, struct sequence *sequence);
/* The KV is gone: whoever ran waits, and nobody has a slot or swap. No step may be in flight. */
void run_queue_lose_kv(struct run_queue *run_queue);
/* Following to waiting, for all of a request's later choices. */
void run_queue_free_followers(struct run_queue *run_queue, struct request_state *request_state);

/* Both do nothing to what has already ended. */
void sequence_end(struct sequence *sequence);
void request_state_fail(struct request_state *request_state, const struct error *error);

void sequence_leave_grammar_actor(struct sequence *sequence);

/* A leaving sequence gives up its slot when the release is sent, and goes once that is answered. */
void run_queue_free_slot(struct run_queue *run_queue, struct sequence *sequence);
void run_queue_forget(struct run_queue *run_queue, struct sequence *sequence);
