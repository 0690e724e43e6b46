/* The leader's half of the host reduce: the all-reduce without NCCL, which goes through the host
 * program's process. The leader collects each rank's partial sum, and adds them in rank order,
 * whatever order they arrived in. */
#pragma once

#include "actors/remote/wire/frames.h"
#include "runtime/arena.h"

struct host_reduce {
    uint32_t ranks;
    float *parts;     /* FRAME_ALL_REDUCE_VALUES for each rank */
    uint64_t missing; /* a bit for each rank whose partial sum has not arrived */
    uint32_t bytes;   /* of each partial sum in this all-reduce */
};

bool host_reduce_init(struct host_reduce *reduce, struct arena *arena, uint32_t ranks);
/* Drops the all-reduce that is under way. */
void host_reduce_reset(struct host_reduce *reduce);
/* A bit for each rank whose partial sum has arrived, and which now waits for the others'. */
uint64_t host_reduce_arrived(const struct host_reduce *reduce);
/* After the last rank's frame, `*sum` has as many values as that frame, until the next call. */
bool host_reduce_add(struct host_reduce *reduce, uint32_t tp_rank, const struct frame *frame,
                     const float **sum, struct error *error);
