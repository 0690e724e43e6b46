/* The host's side of a run, through the public API: clients that submit, cancel, stop reading for a
 * while, keep the engine flooded with urgent work, or shut it down. */
#pragma once

#include "tests/simulator/world.h"

/* By now every planned request is due, and no reader stalls again. */
#define CLIENTS_CALM_NS (20 * NS_PER_S)

struct clients *clients_new(struct world *world);
void clients_free(struct clients *clients);

uint64_t clients_due_ns(const struct clients *clients);
void clients_move(struct clients *clients);

/* No request outlasts its cancel, and none can outlast its deadline. */
void clients_check_endings(const struct clients *clients, uint64_t scheduler_due_ns,
                           uint64_t tokenizer_due_ns);

bool clients_are_done(const struct clients *clients);
/* They stopped the engine, and have read every queue to its end. */
bool clients_have_shut_down(const struct clients *clients);
