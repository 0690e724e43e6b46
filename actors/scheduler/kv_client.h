/* The scheduler's side of its dealings with the KV manager: what to ask, and what the answers mean
 * for the roster. Between a question and its answer nothing else may change the roster. */
#pragma once

#include "actors/config.h"
#include "actors/scheduler/run_queue.h"

struct claims {
    const struct setting *setting;
    struct roster *roster;
    struct reservation reservation;
    struct sequence **claimants; /* whose each claim is */
    uint32_t most_admissions;    /* to offer at once: few while the pool keeps refusing them */
    bool was_refused;            /* the pool had no room for the last admission offered */
    bool left_leavers;           /* more could have left than one reservation holds */
    struct sequence *victim; /* who gives way if the reservation is denied, once that is known */
    struct job *unseatable;  /* memory ran out for its history; it fails once the answer is in */
};

bool claims_init(struct claims *claims, struct arena *arena, const struct setting *setting,
                 struct roster *roster);
/* Frees the leavers of a reservation that was never answered. */
void claims_free(struct claims *claims);

/* Releases whoever can leave, grows whoever runs, and offers the free slots to whoever waits. */
struct reservation *claims_compose(struct claims *claims, struct step *step);
/* After GRANTED or DENIED. True if there is more to release already, so it is worth asking again.
 */
bool claims_settle(struct claims *claims);

/* After DENIED, with the roster unchanged since. No step may be in flight. */
struct claim *claims_compose_preemption(struct claims *claims);
void claims_settle_preemption(struct claims *claims);
