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

struct request_ids {
    struct ticket_ring free;
    struct place *places;
    uint32_t count;
};

bool request_ids_init(struct request_ids *request_ids, struct arena *arena, uint32_t count);

/* A new id, or 0 if all the tickets are out. */
troupe_id request_ids_take(struct request_ids *request_ids, const troupe_queue *queue);
void request_ids_release(struct request_ids *request_ids, troupe_id id);

/* True for the first caller only, and only while the request is in flight. */
bool request_ids_mark_cancelled(struct request_ids *request_ids, troupe_id id);
/* The request in a place, if it can still be cancelled and is on `queue` (any, if NULL); else 0. */
troupe_id request_ids_cancellable(const struct request_ids *request_ids, uint32_t place,
                                  const troupe_queue *queue);
