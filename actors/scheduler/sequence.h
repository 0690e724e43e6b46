/* A sequence: one choice of a request, with its token history. The history is the source of truth,
 * and the KV on the devices can be rebuilt from it. run_queue.c makes every change of status:
 *
 *   AWAITING_PROMPT --> WAITING <--> RUNNING
 *           \______________\____________\____> ENDED --> FREED
 */
#pragma once

#include "actors/protocol.h"
#include "actors/scheduler/policy/fair_queue.h"
#include "actors/scheduler/policy/ngram_drafter.h"

/* A slot is a sequence's index in the running batch, below max_batch. */
#define SLOT_NONE UINT32_MAX

enum sequence_status {
    SEQUENCE_AWAITING_PROMPT, /* a later choice, until choice 0 has computed their shared prompt */
    SEQUENCE_WAITING,         /* it is new, or has lost its KV; it holds no device blocks */
    SEQUENCE_RUNNING,         /* it has a slot and device blocks */
    SEQUENCE_ENDED,           /* but it still holds a slot or swap */
    SEQUENCE_FREED,
};

/* Always: committed <= planned <= length + draws_in_flight <= the request's max_length. */
struct sequence {
    struct request_state *parent;
    uint32_t choice;
    enum sequence_status status;
    struct fair_entry entry; /* has its virtual arrival, and queues it while it waits */
    struct sequence *next_ended;

    /* See backfill.h. */
    bool is_deferred;   /* it is out of the fair queue until the stalled head is admitted */
    bool is_backfilled; /* it was admitted ahead of the stalled head, which is older */
    bool is_long;       /* as of its last admission */

    int32_t *history; /* append-only; NULL while it waits, unless the grammar actor is reading it */
    int32_t *output;  /* while there is no history: the tokens after the prompt, if any */
    uint32_t length;
    uint32_t planned;         /* tokens whose KV is written, or will be by a step in flight */
    uint32_t committed;       /* tokens whose KV is written, and has given finite logits */
    uint32_t recompute_until; /* the furthest that it had got when it lost its KV */
    uint32_t steps_in_flight;
    uint32_t draws_in_flight; /* tokens that those steps will sample, one more for each draft */

    uint32_t slot;
    uint32_t table_offset;        /* of its tables, in the next plan */
    uint32_t table_capacity;      /* of those tables, in tokens */
    bool penalty_counts_uploaded; /* the device has the token counts for its penalties */
    bool was_preempted;
    enum resume_reason resume_reason; /* for the last time that it lost its KV */
    struct swap swap;

    /* See crash_isolation.h. */
    uint32_t crashes;
    uint32_t crash_position; /* the most that `planned` was at one of those */

    struct ngram_drafter *drafter; /* NULL unless it is running and can speculate */
    uint32_t draft_count;          /* in the step being planned */

    /* Only with a grammar. See mask_client.h. */
    const uint32_t *mask; /* for its next draw; NULL until MASKED, and while it is free */
    bool is_free;        /* its last mask allowed every token, so its draws are planned with none */
    bool has_asked;      /* its last MASK was for its present length and drafts */
    uint32_t free_draws; /* how many of its next draws are known to need no mask */
    uint32_t drafts_in_flight;
    int32_t drafts[PLAN_MAX_DRAFTS];
    struct cursor_ref cursor_ref; /* its position in the grammar, kept by the grammar actor */
    bool awaits_mask;             /* the grammar actor may be reading its history */
};

/* Its length once the steps in flight have finished. */
static inline uint32_t sequence_length_with_in_flight(const struct sequence *sequence)
{
    return sequence->length + sequence->draws_in_flight;
}

/* Forgets what is known of its next masks. It then waits for one before its next draw. */
static inline void sequence_forget_masks(struct sequence *sequence)
{
    sequence->mask = NULL;
    sequence->is_free = sequence->has_asked = false;
    sequence->free_draws = sequence->drafts_in_flight = 0;
}

/* Whether it has a grammar, and cannot draw without a mask. */
bool sequence_needs_masks(const struct sequence *sequence);

/* Only a sequence with a slot has room for its whole context. A waiting one keeps just its output,
 * since the request has the prompt. Restoring the history fails if memory runs out. */
bool sequence_restore_history(struct sequence *sequence);
/* While the sequence awaits a mask, these two do nothing, and sequence_mask_returned does it. */
void sequence_shrink_history(struct sequence *sequence);
void sequence_free_history(struct sequence *sequence);
void sequence_mask_returned(struct sequence *sequence);

/* If memory runs out, the sequence runs without drafts. */
void sequence_start_drafter(struct sequence *sequence);
