/* One epoch's NCCL communicator, which only moves data: NCCL's own sums have no fixed order.
 *
 * No call here outlasts the loss of the group, and none fails. A fault of NCCL's goes to the
 * collective, and from then on the calls do nothing. */
#pragma once

#include <pthread.h>

#include "kernels/collective.h"
#include "kernels/cuda/collective/nccl_api.h"
#include "kernels/cuda/host/context.h"

/* The fields above the gap are the owner's to set first. */
struct communicator {
    const struct context *context;
    const struct collective *collective;

    struct nccl_api nccl;
    bool is_open;
    pthread_t watchdog;     /* aborts it when the group is lost */
    pthread_mutex_t lock;   /* held for each call, so that none meets an aborted communicator */
    struct nccl_comm *comm; /* NULL once the warden has it */
};

void communicator_open(struct communicator *communicator);
/* After the group is lost, and every graph that used it is destroyed: NCCL waits for those. */
void communicator_close(struct communicator *communicator);
/* Looks for a fault in what has been launched. */
void communicator_watch(struct communicator *communicator);

/* `parts` has `count` values for each rank. This fills in the others' from this rank's own. */
void communicator_all_gather(struct communicator *communicator, float *parts, size_t count);
/* Sends each rank its part of `parts`, and puts what each sends into `received`. */
void communicator_all_to_all(struct communicator *communicator, const float *parts, float *received,
                             size_t count);
