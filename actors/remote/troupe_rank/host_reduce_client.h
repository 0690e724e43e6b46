/* A rank's half of the host collective. A device's thread hands its values to the thread that keeps
 * the link, and parks until they come back as the sum, or the group is lost. */
#pragma once

#include <stdatomic.h>

#include "actors/remote/wire/frames.h"
#include "runtime/doorbell.h"
#include "runtime/ring.h"

struct partial_sum {
    float *values;
    uint32_t count;
    bool is_summed; /* on its way back */
};

RING_DEFINE(partial_sum)

struct host_reduce_client {
    struct partial_sum_ring outward;
    struct partial_sum_ring back;
    struct doorbell *link_doorbell;
    struct doorbell changed; /* a part is back, or the group is lost */
    atomic_bool is_connected;
    atomic_bool has_transport_failure; /* that the leader has yet to hear */
    struct error transport_failure;

    /* The link's thread's. */
    struct partial_sum waiting; /* for its sum, if it has values */
    uint32_t epoch;
};

bool reduce_client_init(struct host_reduce_client *client, struct arena *arena,
                        struct doorbell *link_doorbell);
/* Its functions alone. */
struct collective reduce_client_collective(struct host_reduce_client *client);

/* The rest are for the link's thread. */
void reduce_client_connect(struct host_reduce_client *client, uint32_t epoch);
/* Fails the sum that is under way, and every later one until the next connect. */
void reduce_client_disconnect(struct host_reduce_client *client);
/* Call it before passing on each of the executor's answers, which a complaint makes void. */
void reduce_client_send(struct host_reduce_client *client, struct link *link);
bool reduce_client_handle(struct host_reduce_client *client, const struct frame *frame,
                          struct error *error);
