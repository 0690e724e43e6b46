/* One part is out at a time, so each ring holds at most one. */
#include "actors/remote/troupe_rank/host_reduce_client.h"

#include "runtime/clock.h"

bool reduce_client_init(struct host_reduce_client *reduce_client, struct arena *arena,
                        struct doorbell *link_doorbell)
{
    reduce_client->link_doorbell = link_doorbell;
    return part_ring_init(&reduce_client->outward, arena, 1) &&
           part_ring_init(&reduce_client->back, arena, 1);
}

static bool part_sum(struct host_reduce_client *reduce_client, struct part part)
{
    part_ring_put(&reduce_client->outward, part);
    doorbell_ring(reduce_client->link_doorbell);
    for (;;) {
        uint32_t seen = doorbell_count(&reduce_client->changed);
        if (part_ring_take(&reduce_client->back, &part))
            return part.is_summed;
        doorbell_wait(&reduce_client->changed, seen, CLOCK_NEVER);
    }
}

static bool values_sum(void *reduce_client, float *values, size_t count)
{
    for (size_t first = 0; first < count; first += FRAME_ALL_REDUCE_VALUES) {
        struct part part = {values + first, (uint32_t)MIN(count - first, FRAME_ALL_REDUCE_VALUES),
                            false};
        if (!part_sum(reduce_client, part))
            return false;
    }
    return true;
}

static bool loss_await(void *context, uint64_t deadline_ns)
{
    struct host_reduce_client *reduce_client = context;
    for (;;) {
        uint32_t seen = doorbell_count(&reduce_client->changed);
        if (!reduce_client->is_connected)
            return true;
        if (deadline_ns == 0 || clock_now_ns() >= deadline_ns)
            return false;
        doorbell_wait(&reduce_client->changed, seen, deadline_ns);
    }
}

/* Whatever fails once the group is lost is only an echo of that. */
static void transport_failure_make(void *context, const struct error *cause)
{
    struct host_reduce_client *reduce_client = context;
    if (!atomic_exchange(&reduce_client->is_connected, false))
        return;
    reduce_client->transport_failure = *cause;
    reduce_client->has_transport_failure = true;
    doorbell_ring(&reduce_client->changed);
    doorbell_ring(reduce_client->link_doorbell);
}

struct collective reduce_client_collective(struct host_reduce_client *reduce_client)
{
    return (struct collective){.all_reduce = values_sum,
                               .is_lost = loss_await,
                               .fail = transport_failure_make,
                               .context = reduce_client};
}

static void part_return(struct host_reduce_client *reduce_client, bool is_summed)
{
    reduce_client->waiting.is_summed = is_summed;
    part_ring_put(&reduce_client->back, reduce_client->waiting);
    reduce_client->waiting.values = NULL;
    doorbell_ring(&reduce_client->changed);
}

void reduce_client_connect(struct host_reduce_client *reduce_client, uint32_t epoch)
{
    reduce_client->epoch = epoch;
    reduce_client->is_connected = true;
}

void reduce_client_disconnect(struct host_reduce_client *reduce_client)
{
    reduce_client->is_connected = false;
    if (reduce_client->waiting.values)
        part_return(reduce_client, false);
    doorbell_ring(&reduce_client->changed);
}

void reduce_client_send(struct host_reduce_client *reduce_client, struct link *link)
{
    if (atomic_exchange(&reduce_client->has_transport_failure, false))
        transport_failure_post(link, reduce_client->epoch, &reduce_client->transport_failure);
    struct part *part = &reduce_client->waiting;
    if (!part_ring_take(&reduce_client->outward, part))
        return;
    if (reduce_client->is_connected)
        link_post(link, FRAME_PART, reduce_client->epoch, part->values,
                  part->count * sizeof(float));
    else
        part_return(reduce_client, false);
}

bool reduce_client_handle(struct host_reduce_client *reduce_client, const struct frame *frame,
                          struct error *error)
{
    const struct part *part = &reduce_client->waiting;
    if (!part->values || frame->header.tag != reduce_client->epoch)
        return frame_refuse(frame, error);
    if (!frame_read(frame, part->values, part->count * sizeof(float), error))
        return false;
    part_return(reduce_client, true);
    return true;
}
