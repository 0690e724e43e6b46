/* Writes a step's tokens and samples into its plan, from the running sequences. */
#pragma once

#include "actors/config.h"
#include "actors/scheduler/run_queue.h"

struct planner {
    const struct actor_config *config;
    struct run_queue *queue;
    /* Scratch, with an entry for each running sequence. Both are used twice: to divide the step's
     * samples for prompt logprobs, and then to divide its tokens. */
    uint32_t *wanted;
    uint32_t *given;
    bool last_step_has_drafts;
};

bool planner_init(struct planner *planner, struct arena *arena, const struct actor_config *config,
                  struct run_queue *queue);

/* Completes a plan that the KV manager has granted. The plan may come out with no tokens. */
void planner_fill(struct planner *planner, struct plan *plan, bool is_device_idle);
