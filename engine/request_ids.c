/* A released id is raised by `count`, so the next request has the same index but a new id. */
#include "engine/request_ids.h"

bool request_ids_init(struct request_ids *ids, struct arena *arena, uint32_t count)
{
    ids->in_use = arena_new(arena, count, sizeof *ids->in_use);
    if (!ids->in_use || !free_id_ring_init(&ids->free, arena, count))
        return false;
    ids->count = count;
    for (troupe_id id = 1; id <= count; id++)
        free_id_ring_put_shared(&ids->free, (struct free_id){id});
    return true;
}

troupe_id request_ids_take(struct request_ids *ids, const troupe_queue *queue)
{
    struct free_id next;
    if (!free_id_ring_take_shared(&ids->free, &next))
        return 0;
    struct id_in_use *entry = &ids->in_use[next.id % ids->count];
    entry->queue = queue;
    entry->cancellable = next.id;
    return next.id;
}

void request_ids_release(struct request_ids *ids, troupe_id id)
{
    ids->in_use[id % ids->count].cancellable = 0;
    free_id_ring_put_shared(&ids->free, (struct free_id){id + ids->count});
}

bool request_ids_mark_cancelled(struct request_ids *ids, troupe_id id)
{
    struct id_in_use *entry = &ids->in_use[id % ids->count];
    return id != 0 && atomic_compare_exchange_strong(&entry->cancellable, &id, 0);
}

troupe_id request_ids_cancellable(const struct request_ids *ids, uint32_t index,
                                  const troupe_queue *queue)
{
    /* In this order: if the index is reused in between, the id is stale, and so harmless. */
    troupe_id id = ids->in_use[index].cancellable;
    return !queue || ids->in_use[index].queue == queue ? id : 0;
}
