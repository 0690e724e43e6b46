/* The leader's half of the host collective: it gathers each rank's part of a sum, and adds them in
 * rank order, whatever order they came in. */
#pragma once

#include "actors/remote/wire/frames.h"
#include "runtime/arena.h"

struct host_reduce {
    uint32_t ranks;
    float *parts;     /* FRAME_SUM_VALUES for each rank */
    uint64_t missing; /* a bit for each */
    uint32_t bytes;   /* of each part of this sum */
};

bool host_reduce_init(struct host_reduce *reduce, struct arena *arena, uint32_t ranks);
/* Drops the sum that is under way. */
void host_reduce_reset(struct host_reduce *reduce);
/* After the last part, `*sum` is set, until the next call. It is as long as the frame. */
bool host_reduce_add(struct host_reduce *reduce, uint32_t rank, const struct frame *frame,
                     const float **sum, struct error *error);
