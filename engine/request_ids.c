/* A ticket comes back with its id raised by the ticket count, so it keeps its place for ever and no
 * id is used twice. */
#include "engine/request_ids.h"

bool request_ids_init(struct request_ids *request_ids, struct arena *arena, uint32_t count)
{
    request_ids->places = arena_new(arena, count, sizeof *request_ids->places);
    if (!request_ids->places || !ticket_ring_init(&request_ids->free, arena, count))
        return false;
    request_ids->count = count;
    for (troupe_id id = 1; id <= count; id++)
        ticket_ring_put_shared(&request_ids->free, (struct ticket){id});
    return true;
}

troupe_id request_ids_take(struct request_ids *request_ids, const troupe_queue *queue)
{
    struct ticket ticket;
    if (!ticket_ring_take_shared(&request_ids->free, &ticket))
        return 0;
    struct place *place = &request_ids->places[ticket.id % request_ids->count];
    place->queue = queue;
    place->cancellable = ticket.id;
    return ticket.id;
}

void request_ids_release(struct request_ids *request_ids, troupe_id id)
{
    request_ids->places[id % request_ids->count].cancellable = 0;
    ticket_ring_put_shared(&request_ids->free, (struct ticket){id + request_ids->count});
}

bool request_ids_mark_cancelled(struct request_ids *request_ids, troupe_id id)
{
    struct place *place = &request_ids->places[id % request_ids->count];
    return id != 0 && atomic_compare_exchange_strong(&place->cancellable, &id, 0);
}

troupe_id request_ids_cancellable(const struct request_ids *request_ids, uint32_t place,
                                  const troupe_queue *queue)
{
    /* In this order: if the place changes hands in between, the id is stale, and so harmless. */
    troupe_id id = request_ids->places[place].cancellable;
    return !queue || request_ids->places[place].queue == queue ? id : 0;
}
