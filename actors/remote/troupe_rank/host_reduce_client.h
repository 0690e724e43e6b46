/* A rank's half of the host reduce, the all-reduce that the leader adds up. The device's thread
 * passes its partial sum to the link's thread, and parks until the total comes back or the group is
 * lost. */
#pragma once

#include <stdatomic.h>

#include "actors/remote/wire/frames.h"
#include "runtime/doorbell.h"
#include "runtime/ring.h"

struct partial_sum {
    float *values;
    uint32_t count;
    bool is_summed; /* set when it is returned */
};

RING_DEFINE(partial_sum)

struct host_reduce_client {
    struct partial_sum_ring outward;
    struct partial_sum_ring back;
    struct doorbell *link_doorbell;
    struct doorbell changed; /* a sum has been returned, or the group is lost */
    atomic_bool is_connected;
    atomic_bool has_transport_failure; /* not yet sent to the leader */
    struct error transport_failure;

    /* Only the link's thread uses these. */
    struct partial_sum in_flight; /* sent to the leader, unless `values` is NULL */
    uint32_t epoch;
};

bool reduce_client_init(struct host_reduce_client *client, struct arena *arena,
                        struct doorbell *link_doorbell);
/* Sets only the collective's functions and context. */
struct collective reduce_client_collective(struct host_reduce_client *client);

/* The rest are for the link's thread. */
void reduce_client_connect(struct host_reduce_client *client, uint32_t epoch);
/* Fails the all-reduce that is under way, and every later one until the next connect. */
void reduce_client_disconnect(struct host_reduce_client *client);
/* Sends any transport failure and partial sum. Call it before forwarding each of the executor's
 * replies, so that the leader knows to ignore a reply that follows a failure. */
void reduce_client_send(struct host_reduce_client *client, struct link *link);
bool reduce_client_handle(struct host_reduce_client *client, const struct frame *frame,
                          struct error *error);
