/* The scheduler's books: one docket of every job, and for each replica a roster of who is waiting,
 * running and leaving there. They know nothing of rings.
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
    SEQUENCE_FOLLOWING, /* a later choice, until the first has put their prompt in the cache */
    SEQUENCE_WAITING,   /* new or preempted; it holds no device blocks */
    SEQUENCE_RUNNING,   /* it has a slot, and blocks for all of its history unless it is long */
    SEQUENCE_LEAVING,   /* ended, but its slot or swap is still to be given back */
    SEQUENCE_GONE,
};

/* Token history is the truth, and KV a cache of it.
 * Always: committed <= planned <= length + draws_in_flight <= the job's limit. */
struct sequence {
    struct job *job;
    uint32_t choice;
    enum sequence_state state;
    struct fair_entry entry; /* its seniority, and its place while it waits */
    struct sequence *next_leaving;

    bool is_set_aside; /* it waits behind the blocked sequence */
    bool has_passed;   /* it was admitted ahead of the blocked sequence, and is its junior */
    bool is_long;      /* when it was last admitted */

    int32_t *history; /* append-only; NULL while it waits, unless the masker has it */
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

    struct lookup *lookup; /* from its admission, unless it cannot speculate */
    uint32_t draft_count;  /* in the step being planned */

    /* With a grammar. */
    const uint32_t *mask; /* for its next draw, in its slot's guide; NULL until that is known */
    struct bookmark bookmark;
    bool is_with_masker; /* which may be reading its history */
};

/* A request, as the scheduler sees it. */
struct job {
    struct request *request; /* NULL once FINISH is sent */
    struct roster *roster;   /* that has all of its sequences */
    struct share *flow;      /* in that roster, while any sequence is live */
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
    uint32_t masks_out; /* the masker may be reading its request, so FINISH must wait */
    const struct error *error;
    struct heap_node deadline;
    bool has_deadline; /* in the docket's heap */
    struct job *next_ended;
    struct sequence sequences[];
};

struct docket {
    const troupe_allocator *allocator;
    const struct limits *limits;
    struct job **jobs; /* by place */
    struct heap deadlines;
    struct share_table shares;
    uint64_t now_ns;   /* of the scheduler's current turn */
    struct job *ended; /* those with no live sequence, which are owed a FINISH */
    uint64_t sequences_added;
};

struct roster {
    struct docket *docket;
    uint32_t live;        /* sequences that have not ended */
    struct share waiting; /* the root of a fair queue */
    uint32_t waiting_count;
    /* Waiting sequences that are out of that queue: see backfill.h. */
    struct sequence *blocked;
    bool blocked_goes_first;
    struct heap set_aside;

    struct sequence **running; /* seniors first */
    uint32_t running_count;
    struct sequence **in_slot;
    uint32_t *free_slots;
    uint32_t free_slot_count;
    struct sequence *leaving;
    uint32_t losses_since_landing; /* of the group, each with a step in flight */
    uint64_t blamed_tenant;        /* of the last suspect that was in flight at a loss */
};

bool docket_init(struct docket *docket, struct arena *arena, const struct limits *limits);
/* NULL if the request has finished, or has yet to arrive. */
struct job *docket_find(const struct docket *docket, troupe_id id);
/* Forgets a job taken from `ended`. */
void docket_close(struct docket *docket, struct job *job);

bool roster_init(struct roster *roster, struct arena *arena, struct docket *docket);
/* Frees what is still leaving. Every job must have had its FINISH. */
void roster_free(struct roster *roster);

/* NULL if memory ran out. */
struct job *roster_add(struct roster *roster, struct request *request);
/* A job can move to another roster while none of its sequences holds a slot or swap. */
bool job_can_move(const struct job *job);
void roster_adopt(struct roster *roster, struct job *job);

static inline uint32_t sequence_length_to_be(const struct sequence *sequence)
{
    return sequence->length + sequence->draws_in_flight;
}

static inline struct sequence *roster_first_waiting(const struct roster *roster)
{
    if (roster->blocked_goes_first && roster->blocked->state == SEQUENCE_WAITING)
        return roster->blocked;
    struct fair_entry *first = roster->waiting.first;
    return first ? OWNER_OF(first, struct sequence, entry) : NULL;
}

static inline struct sequence *roster_last_running(const struct roster *roster)
{
    return roster->running_count ? roster->running[roster->running_count - 1] : NULL;
}

/* Waiting to running, in a free slot. False, and still waiting, if memory ran out. */
bool roster_seat(struct roster *roster, struct sequence *sequence);
/* The KV manager has granted a seated sequence its blocks. */
void roster_admit(struct roster *roster, struct sequence *sequence);
/* While the ranks are away, starts the timeout of the request that would run next, and returns its
 * deadline. */
uint64_t roster_time_first_waiting(struct roster *roster);
/* Takes a waiting sequence out of the fair queue. The first becomes the blocked one, and all go
 * back when that is admitted or leaves. */
void roster_set_aside(struct roster *roster, struct sequence *sequence);
/* Running to waiting. It must hold no blocks and be in no step. */
void roster_unseat(struct roster *roster, struct sequence *sequence);
/* The KV is gone: whoever ran waits, and nobody has a slot or swap. No step may be in flight. */
void roster_lose_kv(struct roster *roster);
/* Following to waiting, for all of a job's later choices. */
void roster_free_followers(struct roster *roster, struct job *job);

/* Both do nothing to what has already ended. */
void sequence_end(struct sequence *sequence);
void job_fail(struct job *job, const struct error *error);

void sequence_leave_masker(struct sequence *sequence);

/* A leaving sequence gives up its slot when the release is sent, and goes once that is answered. */
void roster_vacate(struct roster *roster, struct sequence *sequence);
void roster_forget(struct roster *roster, struct sequence *sequence);
