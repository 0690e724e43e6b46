/* A GPU's collectives: the all-reduce of the residual stream, and the all-gather of the logits. For
 * each, a kernel first writes this rank's part to the address given here, and a second call
 * combines the parts.
 *
 * Always: parts are added in rank order, so every transport and size of step gives the same
 * bits. */
#pragma once

#include "kernels/cuda/collective/communicator.h"
#include "kernels/device.h"

/* An all-reduce that the stream runs as a host function. */
struct host_call {
    const struct group *group;
    size_t count;
};

/* Zeroed for a rank that is alone. */
struct group {
    struct context *context;
    const struct collective *collective;
    struct communicator communicator;
    uint32_t width; /* of the residual stream */
    uint32_t vocabulary;
    float *parts;

    /* These three are for the host's transport. A graph keeps a pointer to its host_call, so each
     * number of rows has its own. */
    float *pinned;
    struct host_call *all_reduce_calls; /* by rows */
    struct host_call *logit_calls;
};

bool group_reserve(struct group *group, struct context *context, const struct device_config *config,
                   struct error *error);
void group_connect(struct group *group);
/* Call this once the stream is empty and its graphs are destroyed. */
void group_disconnect(struct group *group);
bool group_is_lost(const struct group *group);
/* Checks for an error in the transport. */
void group_watch(struct group *group);
/* Waits for the stream to empty, and checks the transport meanwhile. */
void group_await(struct group *group);

float *group_all_reduce_input(const struct group *group, uint32_t rows);
/* With an OP_ADD, the sum is scaled and added to the target. With NULL, it replaces the target. */
void group_all_reduce(struct group *group, float *target, uint32_t rows, const struct op *add);
/* All-reduces values from the host in the same way, and waits. It overwrites `scratch`. */
void group_all_reduce_values(struct group *group, float *values, size_t count, float *scratch);

float *group_logit_part(const struct group *group, uint32_t rows);
void group_all_gather_logits(struct group *group, float *logits, uint32_t rows);
