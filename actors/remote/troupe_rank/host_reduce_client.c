/* One part is out at a time, so each ring holds at most one. */
#include "actors/remote/troupe_rank/host_reduce_client.h"

#include "runtime/clock.h"

bool relay_init(struct relay *relay, struct arena *arena, struct doorbell *link_doorbell)
{
    relay->link_doorbell = link_doorbell;
    return part_ring_init(&relay->outward, arena, 1) && part_ring_init(&relay->back, arena, 1);
}

static bool part_sum(struct relay *relay, struct part part)
{
    part_ring_put(&relay->outward, part);
    doorbell_ring(relay->link_doorbell);
    for (;;) {
        uint32_t seen = doorbell_count(&relay->changed);
        if (part_ring_take(&relay->back, &part))
            return part.is_summed;
        doorbell_wait(&relay->changed, seen, CLOCK_NEVER);
    }
}

static bool values_sum(void *relay, float *values, size_t count)
{
    for (size_t first = 0; first < count; first += FRAME_SUM_VALUES) {
        struct part part = {values + first, (uint32_t)MIN(count - first, FRAME_SUM_VALUES), false};
        if (!part_sum(relay, part))
            return false;
    }
    return true;
}

static bool loss_await(void *context, uint64_t deadline_ns)
{
    struct relay *relay = context;
    for (;;) {
        uint32_t seen = doorbell_count(&relay->changed);
        if (!relay->is_connected)
            return true;
        if (deadline_ns == 0 || clock_now_ns() >= deadline_ns)
            return false;
        doorbell_wait(&relay->changed, seen, deadline_ns);
    }
}

/* Whatever fails once the group is lost is only an echo of that. */
static void complaint_make(void *context, const struct error *cause)
{
    struct relay *relay = context;
    if (!atomic_exchange(&relay->is_connected, false))
        return;
    relay->complaint = *cause;
    relay->has_complaint = true;
    doorbell_ring(&relay->changed);
    doorbell_ring(relay->link_doorbell);
}

struct collective relay_collective(struct relay *relay)
{
    return (struct collective){
        .sum = values_sum, .is_lost = loss_await, .fail = complaint_make, .context = relay};
}

static void part_return(struct relay *relay, bool is_summed)
{
    relay->waiting.is_summed = is_summed;
    part_ring_put(&relay->back, relay->waiting);
    relay->waiting.values = NULL;
    doorbell_ring(&relay->changed);
}

void relay_connect(struct relay *relay, uint32_t epoch)
{
    relay->epoch = epoch;
    relay->is_connected = true;
}

void relay_disconnect(struct relay *relay)
{
    relay->is_connected = false;
    if (relay->waiting.values)
        part_return(relay, false);
    doorbell_ring(&relay->changed);
}

void relay_send(struct relay *relay, struct link *link)
{
    if (atomic_exchange(&relay->has_complaint, false))
        complaint_post(link, relay->epoch, &relay->complaint);
    struct part *part = &relay->waiting;
    if (!part_ring_take(&relay->outward, part))
        return;
    if (relay->is_connected)
        link_post(link, FRAME_PART, relay->epoch, part->values, part->count * sizeof(float));
    else
        part_return(relay, false);
}

bool relay_hear(struct relay *relay, const struct frame *frame, struct error *error)
{
    const struct part *part = &relay->waiting;
    if (!part->values || frame->header.tag != relay->epoch)
        return frame_refuse(frame, error);
    if (!frame_read(frame, part->values, part->count * sizeof(float), error))
        return false;
    part_return(relay, true);
    return true;
}
