/* Tickets: one for each request in flight. Their fixed number is what bounds every ring, and
 * running out of them is "busy". Any thread may make any of these calls. */
#pragma once

#include <stdatomic.h>

#include "runtime/ring.h"

struct ticket {
    troupe_id id;
};

RING_DEFINE(ticket)

/* Request id % count is here. */
struct place {
    _Atomic troupe_id cancellable; /* its id, until it is cancelled or has finished; then 0 */
    const troupe_queue *_Atomic queue;
};

struct tickets {
    struct ticket_ring free;
    struct place *places;
    uint32_t count;
};

bool tickets_init(struct tickets *tickets, struct arena *arena, uint32_t count);

/* A new id, or 0 if all the tickets are out. */
troupe_id tickets_take(struct tickets *tickets, const troupe_queue *queue);
void tickets_give_back(struct tickets *tickets, troupe_id id);

/* True for the first caller only, and only while the request is in flight. */
bool tickets_claim_cancel(struct tickets *tickets, troupe_id id);
/* The request in a place, if it can still be cancelled and is on `queue` (any, if NULL); else 0. */
troupe_id tickets_cancellable(const struct tickets *tickets, uint32_t place,
                              const troupe_queue *queue);
