/* Writes a step's plan from the run queue, and that step's results back into it. */
#pragma once

#include "actors/config.h"
#include "actors/scheduler/run_queue.h"

struct planner {
    const struct actor_config *config;
    struct run_queue *run_queue;
    uint32_t *wants; /* for each running sequence */
    uint32_t *shares;
    uint32_t drafts_in_flight;
};

bool planner_init(struct planner *planner, struct arena *arena, const struct actor_config *config,
                  struct run_queue *run_queue);

/* Completes a plan that the KV manager has granted. It may come out with no tokens. */
void planner_fill(struct planner *planner, struct plan *plan, bool is_device_idle);
/* Appends a finished step's tokens to their histories, ends what they end, and labels them. */
void planner_land(struct planner *planner, struct step *step);
/* Takes back what was planned, for a step that will never land. */
void planner_abandon(struct planner *planner, const struct plan *plan);
