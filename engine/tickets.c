/* A ticket comes back with its id raised by the ticket count, so it keeps its place for ever and no
 * id is used twice. */
#include "engine/tickets.h"

bool tickets_init(struct tickets *tickets, struct arena *arena, uint32_t count)
{
    tickets->places = arena_new(arena, count, sizeof *tickets->places);
    if (!tickets->places || !ticket_ring_init(&tickets->free, arena, count))
        return false;
    tickets->count = count;
    for (troupe_id id = 1; id <= count; id++)
        ticket_ring_put_shared(&tickets->free, (struct ticket){id});
    return true;
}

troupe_id tickets_take(struct tickets *tickets, const troupe_queue *queue)
{
    struct ticket ticket;
    if (!ticket_ring_take_shared(&tickets->free, &ticket))
        return 0;
    struct place *place = &tickets->places[ticket.id % tickets->count];
    place->queue = queue;
    place->cancellable = ticket.id;
    return ticket.id;
}

void tickets_give_back(struct tickets *tickets, troupe_id id)
{
    tickets->places[id % tickets->count].cancellable = 0;
    ticket_ring_put_shared(&tickets->free, (struct ticket){id + tickets->count});
}

bool tickets_claim_cancel(struct tickets *tickets, troupe_id id)
{
    struct place *place = &tickets->places[id % tickets->count];
    return id != 0 && atomic_compare_exchange_strong(&place->cancellable, &id, 0);
}

troupe_id tickets_cancellable(const struct tickets *tickets, uint32_t place,
                              const troupe_queue *queue)
{
    /* In this order: if the place changes hands in between, the id is stale, and so harmless. */
    troupe_id id = tickets->places[place].cancellable;
    return !queue || tickets->places[place].queue == queue ? id : 0;
}
