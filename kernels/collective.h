/* How a rank's device meets the others of its group. */
#pragma once

#include "runtime/error.h"

/* What carries a step's sums. A group tries them in this order, which gives up the least speed
 * first. actors/messages/group.c has NCCL's settings for each. */
enum transport {
    TRANSPORT_NCCL,
    TRANSPORT_NCCL_WITHOUT_CUMEM_HOST,
    TRANSPORT_NCCL_WITHOUT_INFINIBAND,
    TRANSPORT_NCCL_WITHOUT_P2P,
    TRANSPORT_NCCL_SOCKETS,
    TRANSPORT_HOST,
};

/* A rank's link to its group. That carries the sums of TRANSPORT_HOST, and for any other transport
 * says when to give up. Once the group is lost, the leader ignores whatever the rank was doing, so
 * a device may simply carry on. */
struct collective {
    uint32_t rank;
    uint32_t ranks;
    enum transport transport;
    /* Waits for every rank's values, and replaces them by their sum, taken in rank order. False if
     * the group was lost. For one thread at a time. */
    bool (*all_reduce)(void *context, float *values, size_t count);
    /* Waits until the group is lost, or the clock reaches the deadline. For any thread. */
    bool (*is_lost)(void *context, uint64_t deadline_ns);
    /* The transport has failed, though the device is sound. That loses the group. */
    void (*fail)(void *context, const struct error *cause);
    void *context;
};
