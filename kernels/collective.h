/* How a rank's device communicates with the other ranks of its group. */
#pragma once

#include "runtime/error.h"

/* What carries a step's collectives. A group tries the transports in this order, fastest first.
 * actors/messages/group.c has NCCL's settings for each. */
enum transport {
    TRANSPORT_NCCL,
    TRANSPORT_NCCL_WITHOUT_CUMEM_HOST,
    TRANSPORT_NCCL_WITHOUT_INFINIBAND,
    TRANSPORT_NCCL_WITHOUT_P2P,
    TRANSPORT_NCCL_SOCKETS,
    TRANSPORT_HOST,
};

/* A rank's link to its group. With TRANSPORT_HOST the link carries the all-reduces. With any other
 * transport it only tells the device when to give up. Once the group is lost, the leader ignores
 * whatever the rank was doing, so a device may simply carry on. */
struct collective {
    uint32_t rank;
    uint32_t ranks;
    enum transport transport;
    /* Waits for every rank's values, and replaces them by their sum, taken in rank order. Returns
     * false if the group was lost. One thread at a time may call it. */
    bool (*all_reduce)(void *context, float *values, size_t count);
    /* Waits until the group is lost, or the clock reaches the deadline. Any thread may call it. */
    bool (*await_loss)(void *context, uint64_t deadline_ns);
    /* Reports that the transport has failed, though the device works. The group is then lost. */
    void (*fail)(void *context, const struct error *cause);
    void *context;
};
