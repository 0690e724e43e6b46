/* Does for one rank what the rank proxy and the world do: kills it at any moment, or lets it hang
 * or fail while it prepares, and brings a new one in time, too late, or never. */
#pragma once

#include "tests/simulator/toy_device.h"

struct supervisor {
    struct world *world;
    uint32_t rank;
    struct toy_device *toy;
    uint64_t kill_at_move;
    bool kills_between_choices;
    uint64_t return_ns; /* 0 while the rank is there */
    enum phase next_phase;
    struct rank_report report;
};

struct supervisor *supervisor_new(struct world *world, uint32_t rank);
void supervisor_free(struct supervisor *supervisor);
uint64_t supervisor_due_ns(const struct supervisor *supervisor);
void supervisor_move(struct supervisor *supervisor);
