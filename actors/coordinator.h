/* Coordinator: makes a group of ranks look like one device.
 * In: STEP; STEP_DONE and RANK_FAILED from each rank.  Out: STEP to each rank; STEP_DONE,
 * GROUP_LOST. Always: every rank gets the same steps in the same order, and a step is done only
 * when it is done on all of them. */
#pragma once

#include "actors/edge.h"
#include "actors/setting.h"

struct coordinator {
    const struct setting *setting;
    struct edge *from_scheduler;
    struct edge *to_scheduler;
    struct edge *from_ranks; /* one for each rank */
    struct edge *to_ranks;

    uint32_t ranks_done[DEVICE_STEPS_IN_FLIGHT]; /* by step number, modulo their count */
    bool lost;
};

uint64_t coordinator_step(void *state, uint64_t now_ns);
