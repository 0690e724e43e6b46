/* One epoch's NCCL communicator. It only moves data, because NCCL's own reductions have no fixed
 * order.
 *
 * No call here blocks once the group is lost, and none fails. An NCCL error is reported to the
 * collective, and from then on the calls do nothing. */
#pragma once

#include <pthread.h>

#include "kernels/collective.h"
#include "kernels/cuda/collective/nccl_api.h"
#include "kernels/cuda/host/context.h"

/* Before the first open, set `context` and `collective`, and zero the rest. */
struct communicator {
    const struct context *context;
    const struct collective *collective;

    struct nccl_api nccl;
    bool is_open;
    pthread_t watchdog;     /* aborts `comm` when the group is lost */
    pthread_mutex_t lock;   /* held for each call, so that no call uses an aborted `comm` */
    struct nccl_comm *comm; /* NULL once the watchdog has taken it */
};

void communicator_open(struct communicator *communicator);
/* Call this once the group is lost and every graph that used the communicator is destroyed. NCCL
 * would wait for those graphs. */
void communicator_close(struct communicator *communicator);
/* Checks for an asynchronous error in what has been launched. */
void communicator_watch(struct communicator *communicator);

/* `parts` has `count` values for each rank. This sends this rank's part, and receives the others in
 * place. */
void communicator_all_gather(struct communicator *communicator, float *parts, size_t count);
/* Sends each rank its part of `parts`, and puts what each rank sends into `received`. */
void communicator_all_to_all(struct communicator *communicator, const float *parts, float *received,
                             size_t count);
