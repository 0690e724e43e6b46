/* A GPU's part in a group: sums of rows of the residual stream, and the joining of the logits. Each
 * is launched in two moves: write this rank's part where it belongs, and then combine.
 *
 * Always: a sum is taken in rank order, so every transport and size of step gives the same bits. */
#pragma once

#include "kernels/cuda/collective/communicator.h"
#include "kernels/device.h"

/* A sum that the stream asks of the host. */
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

    /* For the host's transport. A graph keeps pointing at its errand, so each size has its own. */
    float *pinned;
    struct host_call *all_reduce_calls; /* by rows */
    struct host_call *logit_calls;
};

bool group_reserve(struct group *group, struct context *context, const struct device_config *config,
                   struct error *error);
void group_connect(struct group *group);
/* Once the stream is empty, and its graphs are destroyed. */
void group_disconnect(struct group *group);
bool group_is_lost(const struct group *group);
/* Looks for a fault of the transport's. */
void group_watch(struct group *group);
/* The same until the stream is empty. */
void group_await(struct group *group);

float *group_all_reduce_input(const struct group *group, uint32_t rows);
/* With an OP_ADD, the sum is scaled and added to the target. With NULL, it replaces the target. */
void group_all_reduce(struct group *group, float *target, uint32_t rows, const struct op *add);
/* Sums values from the host in the same way, and waits. It overwrites `scratch`. */
void group_all_reduce_values(struct group *group, float *values, size_t count, float *scratch);

float *group_logit_part(const struct group *group, uint32_t rows);
void group_all_gather_logits(struct group *group, float *logits, uint32_t rows);
