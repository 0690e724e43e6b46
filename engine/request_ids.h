/* Issues request ids. Only max_queue can be in use at once, which is what bounds every ring, and
 * running out of them is TROUPE_BUSY. Any thread may call these functions. */
#pragma once

#include <stdatomic.h>

#include "runtime/ring.h"

struct free_id {
    troupe_id id;
};

RING_DEFINE(free_id)

struct id_in_use {
    _Atomic troupe_id cancellable; /* the id, until its request is cancelled or finished; then 0 */
    const troupe_queue *_Atomic queue;
};

struct request_ids {
    struct free_id_ring free;
    struct id_in_use *in_use; /* by request index, which is id % count */
    uint32_t count;
};

bool request_ids_init(struct request_ids *ids, struct arena *arena, uint32_t count);

/* A new id, or 0 if all are in use. */
troupe_id request_ids_take(struct request_ids *ids, const troupe_queue *queue);
void request_ids_release(struct request_ids *ids, troupe_id id);

/* True for the first caller only, and only while the request is in flight. */
bool request_ids_mark_cancelled(struct request_ids *ids, troupe_id id);
/* The id with this index, if it can still be cancelled and is on `queue`; or else 0. A NULL queue
 * matches any. */
troupe_id request_ids_cancellable(const struct request_ids *ids, uint32_t index,
                                  const troupe_queue *queue);
