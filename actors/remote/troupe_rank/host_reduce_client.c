/* One partial sum is in flight at a time, so each ring holds at most one. */
#include "actors/remote/troupe_rank/host_reduce_client.h"

#include "runtime/clock.h"

bool reduce_client_init(struct host_reduce_client *client, struct arena *arena,
                        struct doorbell *link_doorbell)
{
    client->link_doorbell = link_doorbell;
    return partial_sum_ring_init(&client->outward, arena, 1) &&
           partial_sum_ring_init(&client->back, arena, 1);
}

static bool part_sum(struct host_reduce_client *client, struct partial_sum part)
{
    partial_sum_ring_put(&client->outward, part);
    doorbell_ring(client->link_doorbell);
    for (;;) {
        uint32_t seen = doorbell_count(&client->changed);
        if (partial_sum_ring_take(&client->back, &part))
            return part.is_summed;
        doorbell_wait(&client->changed, seen, CLOCK_NEVER);
    }
}

static bool values_sum(void *client, float *values, size_t count)
{
    for (size_t first = 0; first < count; first += FRAME_ALL_REDUCE_VALUES) {
        struct partial_sum part = {values + first,
                                   (uint32_t)MIN(count - first, FRAME_ALL_REDUCE_VALUES), false};
        if (!part_sum(client, part))
            return false;
    }
    return true;
}

static bool loss_await(void *context, uint64_t deadline_ns)
{
    struct host_reduce_client *client = context;
    for (;;) {
        uint32_t seen = doorbell_count(&client->changed);
        if (!client->is_connected)
            return true;
        if (deadline_ns == 0 || clock_now_ns() >= deadline_ns)
            return false;
        doorbell_wait(&client->changed, seen, deadline_ns);
    }
}

/* A failure after the group is lost is only a consequence, and is not reported. */
static void transport_failure_report(void *context, const struct error *cause)
{
    struct host_reduce_client *client = context;
    if (!atomic_exchange(&client->is_connected, false))
        return;
    client->transport_failure = *cause;
    client->has_transport_failure = true;
    doorbell_ring(&client->changed);
    doorbell_ring(client->link_doorbell);
}

struct collective reduce_client_collective(struct host_reduce_client *client)
{
    return (struct collective){.all_reduce = values_sum,
                               .await_loss = loss_await,
                               .fail = transport_failure_report,
                               .context = client};
}

static void part_return(struct host_reduce_client *client, bool is_summed)
{
    client->in_flight.is_summed = is_summed;
    partial_sum_ring_put(&client->back, client->in_flight);
    client->in_flight.values = NULL;
    doorbell_ring(&client->changed);
}

void reduce_client_connect(struct host_reduce_client *client, uint32_t epoch)
{
    client->epoch = epoch;
    client->is_connected = true;
}

void reduce_client_disconnect(struct host_reduce_client *client)
{
    client->is_connected = false;
    if (client->in_flight.values)
        part_return(client, false);
    doorbell_ring(&client->changed);
}

void reduce_client_send(struct host_reduce_client *client, struct link *link)
{
    if (atomic_exchange(&client->has_transport_failure, false))
        transport_failure_post(link, client->epoch, &client->transport_failure);
    struct partial_sum *part = &client->in_flight;
    if (!partial_sum_ring_take(&client->outward, part))
        return;
    if (client->is_connected)
        link_post(link, FRAME_PARTIAL_SUM, client->epoch, part->values,
                  part->count * sizeof(float));
    else
        part_return(client, false);
}

bool reduce_client_handle(struct host_reduce_client *client, const struct frame *frame,
                          struct error *error)
{
    const struct partial_sum *part = &client->in_flight;
    if (!part->values || frame->header.tag != client->epoch)
        return frame_reject(frame, error);
    if (!frame_read(frame, part->values, part->count * sizeof(float), error))
        return false;
    part_return(client, true);
    return true;
}
