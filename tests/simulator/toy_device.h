/* A device that runs the toy model through the plan's block tables, late and sometimes never.
 * It reads a plan only when the step is due to end, as late as any real device could. */
#pragma once

#include "tests/simulator/world.h"

struct toy_step {
    const struct plan *plan;
    struct plan_result *results;
    uint64_t due_ns;
};

struct toy_device {
    struct device device;
    struct world *world;
    uint32_t rank;
    struct doorbell *doorbell;
    uint64_t *cells; /* the pool's, and then swap's */
    int32_t last_token[WORLD_MAX_BATCH];
    uint64_t counts[WORLD_MAX_BATCH];

    struct toy_step steps[DEVICE_STEPS_IN_FLIGHT]; /* by number, modulo their count */
    uint64_t launched;
    uint64_t finished;
    uint64_t reported;
    uint64_t fails_at; /* a step's number, like the next */
    uint64_t hangs_at;
    uint32_t slowest_ms;
};

struct toy_device *toy_device_new(struct world *world, uint32_t rank);
void toy_device_free(struct toy_device *toy);
/* Fills all that it keeps between steps with rubbish. */
void toy_device_spoil(struct toy_device *toy);
uint64_t toy_device_due_ns(const struct toy_device *toy);
/* Finishes the oldest step that is running. */
void toy_device_move(struct toy_device *toy);
